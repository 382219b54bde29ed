package config_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

func TestPoolFaults(t *testing.T) {
	const rest = "    links: {lan: {match: {mac: \"02:00:00:00:00:11\"}, addresses: [192.0.2.11/24, 192.0.2.30/24], gateway: 192.0.2.1}}\n" +
		"network: {vip: 192.0.2.20}\naddons:\n  loadBalancer:\n    pool: "
	for pool, want := range map[string]string{
		`192.0.2.50`:                  "9:11 a list such as [192.0.2.50]",
		`[192.0.2.50-59]`:             "9:12 is no address or range",
		`["192.0.2.50, 192.0.2.51"]`:  "9:12 is no address or range",
		`[""]`:                        "9:12 is no address or range",
		`[192.0.2.59-192.0.2.50]`:     "9:12 did you mean 192.0.2.50-192.0.2.59?",
		`[192.0.2.50/28]`:             "9:12 did you mean 192.0.2.48/28, or only 192.0.2.50?",
		`["192.0.2.50-2001:db8::1"]`:  "9:12 mixes IPv4 and IPv6",
		`[127.0.0.0/24]`:              "9:12 loopback",
		`[0.0.0.0/0]`:                 "9:12 reserved",
		`["::ffff:192.0.2.50"]`:       "9:12 reserved",
		`["2001:db8::/120"]`:          "9:12 an IP family that network.serviceCIDR",
		`[192.0.2.64/28, 192.0.2.70]`: "9:27 overlaps an earlier entry",
		`[10.42.3.0/24]`:              "9:12 overlaps network.podCIDR",
		`[10.43.255.250-10.44.0.9]`:   "9:12 overlaps network.serviceCIDR",
		`[192.0.2.15-192.0.2.25]`:     "9:12 includes network.vip",
		`[192.0.2.8/29]`:              "9:12 192.0.2.11, which is the address of node cp1",
		`[192.0.2.50, 192.0.2.30]`:    "9:24 192.0.2.30, which is an address of node cp1",
		`[192.0.2.1 - 192.0.2.5]`:     "9:12 192.0.2.1, which is a router of node cp1",
	} {
		t.Run(pool, func(t *testing.T) { wantFaults(t, oneNode+rest+pool+"\n", want) })
	}
}

func TestPoolAddresses(t *testing.T) {
	pool := parse(t, oneNode+`network: {podCIDR: "10.42.0.0/16,fd42::/56", serviceCIDR: "10.43.0.0/16,fd43::/112"}
addons: {loadBalancer: {pool: [198.51.100.254-198.51.101.1, "2001:db8::/127", 203.0.113.0, 192.0.2.64/31]}}
`).Addons.LoadBalancer.Ranges()
	for ipv6, want := range map[bool]string{false: "[198.51.100.254 198.51.101.1 203.0.113.0 192.0.2.64 192.0.2.65]", true: "[2001:db8::1]"} {
		if got := fmt.Sprint(slices.Collect(pool.Addresses(ipv6))); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAPoolHasWhatItYields(t *testing.T) {
	address := rapid.Custom(func(t *rapid.T) netip.Addr {
		return netip.AddrFrom4([4]byte{198, 51, rapid.ByteMax(3).Draw(t, "third"), rapid.Byte().Draw(t, "last")})
	})
	rapid.Check(t, func(t *rapid.T) {
		prefix := netip.PrefixFrom(address.Draw(t, "start"), rapid.IntRange(22, 32).Draw(t, "bits")).Masked()
		pool, ip := config.LoadBalancerAddon{Pool: []string{prefix.String()}}.Ranges(), address.Draw(t, "ip")
		want := prefix.Contains(ip) && (prefix.IsSingleIP() || ip.As4()[3]%255 != 0)
		if yielded := slices.Contains(slices.Collect(pool.Addresses(false)), ip); pool.Has(ip) != want || yielded != want {
			t.Fatalf("%s: has %s: %t, yields it: %t", prefix, ip, pool.Has(ip), yielded)
		}
	})
}
