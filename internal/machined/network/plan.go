package network

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// staticMetric plus a link's place by name is the metric of its static routes, which so win over DHCP's.
const staticMetric = 512

// card is a physical link.
type card struct{ name, mac, driver, pci string }

func (c card) String() string {
	return fmt.Sprintf("%s (%s)", c.name, strings.Join(strings.Fields(c.mac+" "+c.driver+" "+c.pci), ", "))
}

func (c card) matches(m config.LinkMatch) bool {
	mac, _ := net.ParseMAC(m.MAC) // The settings were validated.
	pci := strings.ToLower(m.PCI)
	if strings.Count(pci, ":") == 1 {
		pci = "0000:" + pci
	}
	return (m.MAC == "" || mac.String() == c.mac) && (m.Driver == "" || m.Driver == c.driver) && (pci == "" || pci == c.pci)
}

// linkPlan is how one link of the kernel should be. Its names are the kernel's.
type linkPlan struct {
	name string
	// setting is its name under links, and empty for a card that has the defaults.
	setting string
	spec    config.Link
	auto    config.Automatic
	// mtu is zero to leave it alone.
	mtu, metric int
	master      string
	bonded      bool

	// The rest is empty for a card. A link whose shape changes is made anew.
	shape   string
	lower   []string
	primary string
	// mac is that of the first card below, so that a lease outlasts a reboot.
	mac string
}

// plans lists each link after those that it stands on.
type plans []linkPlan

func (ps plans) named(name string) linkPlan {
	if i := slices.IndexFunc(ps, func(p linkPlan) bool { return p.name == name }); i >= 0 {
		return ps[i]
	}
	return linkPlan{}
}

// of returns the names of the links that came of the settings.
func (ps plans) of(settings ...string) (names []string) {
	for _, setting := range settings {
		for _, p := range ps {
			if p.setting == setting && setting != "" {
				names = append(names, p.name)
			}
		}
	}
	return names
}

// planLinks decides what becomes of every card. held maps cards to the settings
// that they had before. A setting that finds no card is a fault, and whatever
// does not depend on it is still planned.
func planLinks(links config.Links, cards []card, held map[string]string) (plans, []error) {
	chosen, faults := chooseCards(links, cards, held)
	var ps plans
	for _, c := range cards {
		p := linkPlan{name: c.name, auto: config.Automatic{DHCP4: true, SLAAC: true}}
		if setting := chosen[c.name]; setting != "" {
			p = planOf(links, setting, c.name)
		}
		p.mac = c.mac
		ps = append(ps, p)
	}
	visited := map[string]bool{}
	var visit func(setting string)
	visit = func(setting string) {
		l := links[setting]
		if visited[setting] || l.Kind() == config.LinkCard {
			return
		}
		visited[setting] = true
		for _, lower := range l.Lower() {
			visit(lower)
		}
		p := planOf(links, setting, setting)
		if p.lower = ps.of(l.Lower()...); len(p.lower) == 0 {
			return
		}
		p.shape, p.mac, p.primary = shapeOf(links, setting), ps.named(p.lower[0]).mac, cmp.Or(ps.of(l.Bond.Primary)...)
		ps = append(ps, p)
	}
	for _, setting := range links.Names() {
		visit(setting)
	}
	return ps, faults
}

func planOf(links config.Links, setting, name string) linkPlan {
	master := links.Master(setting)
	return linkPlan{
		name: name, setting: setting, spec: links[setting], auto: links.Automatic(setting), mtu: links.MTU(setting),
		metric: staticMetric + slices.Index(links.Names(), setting), master: master, bonded: links[master].Kind() == config.LinkBond,
	}
}

// shapeOf covers all that lies below the link, since its MAC address comes from there.
func shapeOf(links config.Links, setting string) string {
	l := links[setting]
	shape, _ := json.Marshal(config.Link{Match: l.Match, Bond: l.Bond, VLAN: l.VLAN, Bridge: l.Bridge}) // It was decoded from JSON.
	for _, lower := range l.Lower() {
		shape = append(shape, shapeOf(links, lower)...)
	}
	return string(shape)
}

// chooseCards maps cards to settings. A match by driver alone gets what the others leave.
func chooseCards(links config.Links, cards []card, held map[string]string) (chosen map[string]string, faults []error) {
	chosen = map[string]string{}
	settings := slices.DeleteFunc(links.Names(), func(name string) bool { return links[name].Kind() != config.LinkCard })
	exact := func(name string) bool { return links[name].Match.MAC+links[name].Match.PCI != "" }
	slices.SortStableFunc(settings, func(a, b string) int { return trueFirst(exact(a), exact(b)) })
	for _, setting := range settings {
		l := links[setting]
		found := slices.DeleteFunc(slices.Clone(cards), func(c card) bool { return chosen[c.name] != "" || !c.matches(l.Match) })
		switch single := len(l.Addresses)+len(l.AllRoutes()) > 0 || links.CarriesVLAN(setting); {
		case len(cards) == 0:
			faults = append(faults, wait.Fault("links.%s matches nothing, as the node has no network card of its own", setting))
		case len(found) == 0:
			faults = append(faults, wait.Fault("links.%s matches no card that is free; the node has %v", setting, cards))
		case len(found) > 1 && single:
			faults = append(faults, wait.Fault("links.%s must be one card, but matches %v; add a mac or pci", setting, found))
			// A card that is plugged in later must not take the node off the network.
			found = slices.DeleteFunc(found, func(c card) bool { return held[c.name] != setting })
			if len(found) > 1 {
				found = nil
			}
		}
		for _, c := range found {
			chosen[c.name] = setting
		}
	}
	return chosen, faults
}
