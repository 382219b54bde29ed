package config_test

import (
	"errors"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const rack = named + `defaults:
  links:
    a: {match: {pci: "03:00.0"}}
    b: {match: {pci: "0000:03:00.1", driver: ixgbe}}
    trunk: {bond: {mode: lacp, members: [a, b], lacpRate: fast}, mtu: 9000}
    lan: {vlan: {id: 100, link: trunk}, gateway: 192.0.2.1, slaac: true, search: [example.com]}
nodes:
  cp1:
    address: 192.0.2.11
    links:
      lan:
        addresses: [192.0.2.11/24, "2001:db8::11/64"]
        routes: [{to: "::/0", via: "fe80::1"}, {to: 198.51.100.0/24, via: 192.0.2.2, metric: 7}]
        slaac: false
      spare: {match: {mac: "02:00:00:00:00:11"}}
      vms: {bridge: {members: [spare]}, dhcp6: true}
`

func TestLinksMergeFieldByFieldAndReadBack(t *testing.T) {
	c := parse(t, rack)
	node := c.Nodes["cp1"]
	same(t, `{"vlan":{"id":100,"link":"trunk"},"addresses":["192.0.2.11/24","2001:db8::11/64"],"gateway":"192.0.2.1",`+
		`"routes":[{"to":"::/0","via":"fe80::1"},{"to":"198.51.100.0/24","via":"192.0.2.2","metric":7}],"search":["example.com"],"slaac":false}`,
		strings.Join(strings.Fields(asJSON(node.Links["lan"])), ""))
	same(t, asJSON(node), asJSON(config.Merge(c.Defaults, node)))
	same(t, asJSON(c), asJSON(parse(t, string(must(config.Marshal(c))))))
	same(t, asJSON(c), asJSON(parse(t, asJSON(c))))
	for name, want := range map[string]config.Automatic{"a": {}, "trunk": {}, "lan": {}, "vms": {DHCP4: true, DHCP6: true, SLAAC: true}} {
		if got := node.Links.Automatic(name); got != want {
			t.Errorf("%s has %+v, want %+v", name, got, want)
		}
	}
}

func TestLinkFaults(t *testing.T) {
	const card = "a: {match: {driver: igb}"
	const bonded = card + "}, b: {bond: {mode: lacp, members: [a]"
	for links, want := range map[string]string{
		"a: {}":                            "exactly one of match",
		card + ", bridge: {members: [a]}}": "exactly one of match",
		"a-name-that-is-long: {match: {driver: igb}}":                           "not a valid name",
		card + "}, eth0: {bridge: {members: [a]}}":                              "like the name of a card",
		`a: {match: {mac: "02:00"}}`:                                            "not a card's MAC",
		"a: {match: {pci: 3}}":                                                  "not a PCI path",
		"a: {mach: {driver: igb}}":                                              `did you mean "match"`,
		card + "}, b: {match: {driver: igb}}":                                   "match the same card",
		card + ", mtu: big}":                                                    "a whole number",
		card + ", mtu: 500}":                                                    "from 1280",
		card + ", dhcp4: maybe}":                                                "true or false",
		card + ", addresses: [192.0.2.11]}":                                     "with its subnet's length",
		card + ", addresses: [192.0.2.0/24]}":                                   "first or last",
		card + ", addresses: [192.0.2.255/24]}":                                 "first or last",
		card + ", addresses: [127.0.0.2/8]}":                                    "a unicast address",
		card + ", addresses: [10.0.0.2/8]}":                                     "overlaps network.podCIDR",
		card + ", addresses: [192.0.2.9/24, 192.0.2.9/25]}":                     "both have 192.0.2.9",
		card + ", addresses: [192.0.2.9/24], gateway: 192.0.3.1}":               "in no subnet",
		card + ", addresses: [192.0.2.9/24], gateway: 192.0.2.9}":               "own address",
		card + ", routes: [{via: 192.0.2.1}]}":                                  "no destination",
		card + ", routes: [{to: 192.0.3.1/24}]}":                                "did you mean 192.0.3.0/24",
		card + `, routes: [{to: "::/0", via: 192.0.2.1}]}`:                      "different IP families",
		card + ", gateway: 192.0.2.1, routes: [{to: 0.0.0.0/0}]}":               "two routes",
		card + `, search: ["a b"]}`:                                             "a domain",
		card + "}, b: {bond: {members: [a]}}":                                   "active-backup, lacp",
		card + "}, b: {bond: {mode: lacp}}":                                     "is empty",
		card + "}, b: {bond: {mode: lacp, members: [c]}}":                       "not under links",
		card + "}, b: {bond: {mode: lacp, members: [b]}}":                       `which has "bond"`,
		card + ", dhcp4: true}, b: {bridge: {members: [a]}}":                    "move them to b",
		card + ", mtu: 9000}, b: {bond: {mode: lacp, members: [a]}}":            "set mtu on b",
		card + "}, v: {vlan: {id: 1, link: a}, mtu: 9000}":                      "above the 1500",
		card + "}, v: {vlan: {id: 4095, link: a}}":                              "from 1 to 4094",
		card + "}, v: {vlan: {id: 1, link: a}}, w: {vlan: {id: 1, link: a}}":    "the same VLAN",
		card + "}, b: {bridge: {members: [a, v]}}, v: {vlan: {id: 1, link: b}}": "cannot be its member",
		bonded + ", primary: a}}":                                               "only for mode active-backup",
		bonded + ", lacpRate: quick}}":                                          "slow, fast",
		bonded + "}}, c: {bridge: {members: [a]}}":                              "member of both",
		bonded + "}}, v: {vlan: {id: 1, link: a}}":                              "put the VLAN on b",
	} {
		_, err := config.Parse("cluster.yaml", []byte(oneNode+"    links: {"+links+"}\n"))
		if faults, _ := errors.AsType[config.Faults](err); len(faults) != 1 || faults[0].Line != 5 || !strings.Contains(faults[0].Message, want) {
			t.Errorf("%s: want one fault with %q, got: %v", links, want, err)
		}
	}
	parse(t, oneNode+"    links: {"+card+", addresses: [192.0.2.9/32], gateway: 198.51.100.1}}\n")
}

func TestAFaultInTheDefaultLinksIsReportedOnceAndThere(t *testing.T) {
	const nodes = "nodes:\n  cp1: {address: 192.0.2.11}\n  cp2: {address: 192.0.2.12}\n"
	wantFaults(t, named+"defaults:\n  links:\n    a: {match: {driver: igb}, mtu: 1}\n"+nodes, "4:36 defaults.links.a.mtu")
	wantFaults(t, named+"defaults:\n  links:\n    a: {match: {driver: igb}, addresses: [192.0.2.9/24]}\n"+nodes, "4:43 links.a of node cp1 and links.a of node cp2")
}

func TestANodeTakesTheLinksThatTheParserTakes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c, err := config.Parse("cluster.yaml", []byte(damage(t, rack)))
		if err != nil {
			return
		}
		for name, node := range c.Nodes {
			if err := config.ValidateNode(name, c.Network, node); err != nil {
				t.Fatal(err)
			}
		}
	})
}
