package network

import (
	"fmt"
	"math"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

var ip = netip.MustParseAddr

func prefixes(list string) (out []netip.Prefix) {
	for word := range strings.FieldsSeq(list) {
		out = append(out, netip.MustParsePrefix(word))
	}
	return out
}

var machine = []candidate{
	{addr: ip("198.51.100.5"), link: 2, metric: math.MaxInt},
	{addr: ip("2001:db8:2::5"), link: 2, metric: math.MaxInt},
	{addr: ip("192.0.2.11"), link: 3, metric: 1},
	{addr: ip("192.0.2.10"), link: 3, metric: 1, minor: true},
	{addr: ip("2001:db8:3::5"), link: 3, metric: 0},
	{addr: ip("fe80::1"), link: 3},
	{addr: ip("10.42.0.1"), link: 4, metric: math.MaxInt},
}

func TestChoose(t *testing.T) {
	const v4, dual = "10.42.0.0/16", "fd42::/56 10.42.0.0/16"
	for name, c := range map[string]struct{ pods, subnets, configured, want string }{
		"blank":                   {want: "[192.0.2.11]"},
		"default route":           {pods: v4, want: "[192.0.2.11]"},
		"configured":              {pods: v4, configured: "198.51.100.5", want: "[198.51.100.5]"},
		"configured is elsewhere": {pods: v4, configured: "203.0.113.1", want: "[192.0.2.11]"},
		"subnets win, in order":   {pods: v4, subnets: "203.0.113.0/24 198.51.100.0/24 192.0.2.0/24", configured: "192.0.2.11", want: "[198.51.100.5]"},
		"families share a link":   {pods: dual, configured: "198.51.100.5", want: "[2001:db8:2::5 198.51.100.5]"},
		"subnets of one family":   {pods: dual, subnets: "198.51.100.0/24", want: "[2001:db8:3::5 198.51.100.5]"},
		"never a pod address":     {pods: v4, subnets: "10.0.0.0/8", want: "waiting for an address in network.nodeSubnets (10.0.0.0/8)"},
	} {
		set, err := choose(machine, config.Network{PodCIDR: prefixes(c.pods), NodeSubnets: prefixes(c.subnets)}, c.configured)
		got := fmt.Sprint(set.Node)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestChooseIgnoresOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		found := rapid.SliceOf(rapid.SampledFrom(machine)).Draw(t, "found")
		network := config.Network{PodCIDR: prefixes(rapid.SampledFrom([]string{"", "10.42.0.0/16", "fd42::/56", "10.42.0.0/16 fd42::/56"}).Draw(t, "pods"))}
		configured := rapid.SampledFrom(machine).Draw(t, "configured").addr.String()
		set, err := choose(found, network, configured)
		other, otherErr := choose(rapid.Permutation(found).Draw(t, "shuffled"), network, configured)
		if !reflect.DeepEqual(set, other) || !reflect.DeepEqual(err, otherErr) {
			t.Fatalf("%v, %v and %v, %v", set, err, other, otherErr)
		}
		for i := 0; err == nil && i < len(network.PodCIDR); i++ {
			if set.Node[i].Is4() != network.PodCIDR[i].Addr().Is4() || !slices.Contains(set.All, set.Node[i]) {
				t.Fatalf("chose %v", set)
			}
		}
	})
}
