package dashboard

import (
	"cmp"
	"strings"

	"github.com/gdamore/tcell/v2"

	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
)

const (
	stateWidth, etcdWidth, spaceWidth = 11, 8, 5
	longestName, longestSpark         = 24, 16
)

func (s state) style() tcell.Style {
	switch s {
	case ready:
		return good
	case connecting:
		return faint
	case waiting, blank:
		return uneasy
	default:
		return bad
	}
}

// table holds the widths that depend on the screen and the names.
type table struct{ name, spark int }

func (t table) width(g gauge) int {
	if g.bytes {
		return len("999K/s")
	}
	return len("100%")
}

// drawTable shows the page of nodes that has the chosen one.
func drawTable(a area, all []outlook, chosen int) {
	t := table{name: len("NODE")}
	for _, o := range all {
		t.name = min(max(t.name, len(o.name)), longestName, a.width/3)
	}
	spare := a.width - (t.name + 4 + stateWidth + etcdWidth + spaceWidth)
	for _, g := range gauges {
		spare -= t.width(g) + 3
	}
	// The sparklines share what is left with the reason.
	t.spark = min(max(spare/6, min(spare/len(gauges), 4), 0), longestSpark)
	header := "  " + left("NODE", t.name+2) + left("STATE", stateWidth) + left("ETCD", etcdWidth)
	for _, g := range gauges {
		header += left(strings.ToUpper(g.name), t.width(g)+t.spark+3)
	}
	if header += "SPACE  WAITING FOR"; len(header) > a.width {
		header = strings.TrimSuffix(header, "  WAITING FOR")
	}
	a.take(1).line(0, span{header, faint})
	first := chosen - chosen%max(a.height, 1)
	for i, o := range all[first:min(first+a.height, len(all))] {
		name := span{"  " + left(o.name, t.name) + " ", plain}
		if first+i == chosen {
			name = span{">" + name.text[1:], picked}
		}
		a.line(i, append([]span{name, {" " + left(string(o.state), stateWidth), o.state.style()}}, t.figures(o)...)...)
	}
}

func (t table) figures(o outlook) []span {
	if o.status == nil {
		return []span{{prefixed("waiting for ", o.reason), plain}}
	}
	spans := []span{{left(o.etcdRole(), etcdWidth), plain}}
	if o.sample == nil {
		return append(spans, span{cmp.Or(prefixed("waiting for ", o.reason), o.noFigures()), plain})
	}
	for _, g := range gauges {
		value := "-"
		if p := o.history.now(); p.known {
			value = g.format(g.value(p))
		}
		spark, _ := g.plot(o.history, t.spark, 1)
		spans = append(spans, span{right(value, t.width(g)) + " ", plain}, spark[0], span{"  ", plain})
	}
	fullest := 0.0
	for _, v := range o.sample.GetVolumes() {
		fullest = max(fullest, fullness(v))
	}
	return append(spans, span{right(percent(fullest), spaceWidth), fullStyle(fullest)}, span{prefixed("  ", o.reason), plain})
}

func prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

func (o outlook) etcdRole() string {
	for _, m := range o.sample.GetEtcd().GetMembers() {
		if m.GetLeader() && m.GetName() == o.name {
			return "leader"
		}
	}
	switch o.status.GetEtcd() {
	case machinev1.EtcdRole_ETCD_ROLE_VOTER:
		return "voter"
	case machinev1.EtcdRole_ETCD_ROLE_LEARNER:
		return "learner"
	default:
		return "-"
	}
}
