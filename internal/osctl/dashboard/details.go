package dashboard

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gdamore/tcell/v2"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	statsv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/stats/v1"
)

// maxRemark bounds the work of wrapping one.
const maxRemark = 1000

// drawHeading takes the chosen node's title off the top of a, and up to limit rows of what it has to say.
func drawHeading(a *area, o outlook, now time.Time, limit int) {
	facts := slices.Concat(o.status.GetAddresses(), []string{strings.Join(o.status.GetRoles(), ","), o.status.GetVersion()})
	if o.sample != nil {
		facts = append(facts, "up "+duration(time.Duration(o.sample.GetUptimeNanoseconds())))
	} else if o.status == nil && !o.heard.IsZero() {
		facts = append(facts, "last heard "+duration(now.Sub(o.heard))+" ago")
	}
	facts = slices.DeleteFunc(facts, func(fact string) bool { return fact == "" })
	a.take(1).titled(span{o.name + " ", strong}, span{string(o.state), o.state.style()}, span{prefixed("  ", strings.Join(facts, "  ")), plain})
	var rows [][]span
	for _, remark := range o.remarks() {
		for _, row := range wrap(clip(cli.Clean(remark.text), maxRemark), a.width) {
			rows = append(rows, []span{{row, remark.style}})
		}
	}
	a.take(min(len(rows), limit)).list(rows)
}

// remarks start with the first cause.
func (o outlook) remarks() (all []span) {
	add := func(style tcell.Style, prefix string, texts ...string) {
		for _, text := range texts {
			if s := (span{prefix + text, style}); text != "" && !slices.Contains(all, s) {
				all = append(all, s)
			}
		}
	}
	add(o.state.style(), "waiting for ", o.reason)
	for _, w := range o.status.GetWaitingFor() {
		add(o.state.style(), "waiting for ", w.GetReason())
	}
	add(uneasy, "", o.status.GetUpgradeFailure(), o.noFigures())
	add(plain, "", slices.Concat(o.status.GetNotices(), o.sample.GetProblems())...)
	return all
}

// listsHeight is what the lists need. It stays the same for a node that is down.
func listsHeight(width int, o outlook) int {
	services := len(o.services) + 2
	others := 2 + max(len(o.sample.GetEtcd().GetMembers()), 3) + 1 + max(len(o.sample.GetVolumes()), 1)
	if width < wide {
		return services + others
	}
	return max(services, others)
}

func drawLists(a area, o outlook, all []outlook) {
	services, volumes := o.serviceRows(), o.volumeRows()
	witness := o
	if o.sample.GetEtcd() == nil {
		witness, _ = etcdWitness(all)
	}
	members := memberRows(witness.sample.GetEtcd())
	first, second := a.column(0, 2), a.column(1, 2)
	if a.width < wide {
		first, second = a.take(1+len(services)), a
	}
	first.titled(span{"Services", strong}).list(services)
	if len(members) > 0 {
		second.take(1+len(members)).titled(span{"etcd", strong}, note(" as %s sees it", witness.name)).list(members)
	}
	if second.height > 1 {
		second.titled(span{"Volumes", strong}).list(volumes)
	}
}

// serviceRows puts those in trouble first, where a small screen still shows them.
func (o outlook) serviceRows() [][]span {
	var sick, well [][]span
	for _, s := range o.sample.GetServices() {
		state, rows := span{"healthy   ", good}, &well
		if !s.GetRunning() {
			state, rows = span{"stopped   ", bad}, &sick
		} else if !s.GetHealthy() {
			state, rows = span{"unhealthy ", uneasy}, &sick
		}
		row := []span{{left(s.GetName(), 18) + " ", plain}, state, {right(o.cpuOf(s), 4) + right(size(s.GetMemoryBytes()), 6), plain}}
		if s.GetRestarts() > 0 {
			row = append(row, span{"  " + count(int(s.GetRestarts()), "restart"), uneasy})
		}
		*rows = append(*rows, row)
	}
	return append(sick, well...)
}

// cpuOf is in shares of one CPU, as top has it.
func (o outlook) cpuOf(s *statsv1.Service) string {
	for _, earlier := range o.before.GetServices() {
		if earlier.GetName() == s.GetName() {
			return percent(rate(o.before, o.sample, earlier.GetCpuNanoseconds(), s.GetCpuNanoseconds()) / 1e9)
		}
	}
	return "-"
}

func fullness(v *statsv1.Volume) float64 {
	return share(float64(v.GetSizeBytes())-float64(v.GetAvailableBytes()), float64(v.GetSizeBytes()))
}

func fullStyle(share float64) tcell.Style {
	if share >= 0.9 {
		return bad
	}
	return plain
}

func (o outlook) volumeRows() (rows [][]span) {
	for _, v := range o.sample.GetVolumes() {
		name := v.GetName()
		if v.GetOnHost() {
			name = "the host's"
		}
		figures := fmt.Sprintf("%4s of %s, %s free", percent(fullness(v)), size(v.GetSizeBytes()), size(v.GetAvailableBytes()))
		rows = append(rows, []span{{left(name, 13), plain}, {figures, fullStyle(fullness(v))}})
	}
	return rows
}
