package network

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"pgregory.net/rapid"
)

func ackWith(options ...dhcpv4.Option) *dhcpv4.DHCPv4 {
	return &dhcpv4.DHCPv4{YourIPAddr: net.IP{192, 0, 2, 11}, Options: dhcpv4.OptionsFromList(options...)}
}

func TestParseLease(t *testing.T) {
	gateway := net.IP{192, 0, 2, 1}
	got, err := parseLease(ackWith(
		dhcpv4.OptSubnetMask(net.CIDRMask(25, 32)), dhcpv4.OptRouter(net.IP{192, 0, 2, 2}), dhcpv4.OptDNS(gateway),
		dhcpv4.OptClasslessStaticRoute(&dhcpv4.Route{Dest: toIPNet(prefixes("198.51.100.0/24")[0]), Router: gateway}),
		dhcpv4.OptDomainName("example.com"), dhcpv4.OptIPAddressLeaseTime(time.Hour),
		dhcpv4.OptGeneric(dhcpv4.OptionInterfaceMTU, []byte{5, 180}),
	), time.Minute)
	want := &lease{Version: leaseVersion, Renew: 31 * time.Minute, Expiry: 61 * time.Minute, Config: leaseConfig{
		Address: prefixes("192.0.2.11/25")[0], Routes: []route{{prefixes("198.51.100.0/24")[0], ip("192.0.2.1")}},
		Nameservers: []netip.Addr{ip("192.0.2.1")}, Search: []string{"example.com"}, MTU: 1460,
	}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func TestAnyOptionsGiveAUsableLease(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ack := ackWith()
		ack.Options = rapid.MapOf(rapid.SampledFrom([]uint8{1, 3, 6, 15, 26, 51, 58, 119, 121}), rapid.SliceOfN(rapid.Byte(), 0, 9)).Draw(t, "options")
		l, err := parseLease(ack, 0)
		if err != nil || !l.Config.Address.IsValid() || l.Renew <= 0 || l.Renew >= l.Expiry || strings.ContainsAny(strings.Join(l.Config.Search, ""), " \n\x00") {
			t.Fatalf("got %+v, %v", l, err)
		}
	})
}

func TestClientHoldsALeaseExactlyAsLongAsItMay(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var now, validUntil time.Duration
		var answer error
		c := &client{now: func() time.Duration { return now }, changed: func() {}}
		c.exchange = leasing(func(_ context.Context, held netip.Addr) (*dhcpv4.DHCPv4, error) {
			if held.IsValid() != (now < validUntil) {
				t.Fatalf("at %s asks to renew %s, valid until %s", now, held, validUntil)
			}
			return ackWith(dhcpv4.OptIPAddressLeaseTime(minLease)), answer
		})
		for _, answer = range rapid.SliceOfN(rapid.SampledFrom([]error{nil, errRefused, errors.New("silence"), errors.New("more silence")}), 0, 60).Draw(t, "answers") {
			pause := c.step(context.Background())
			if answer == nil {
				validUntil = now + minLease
			} else if errors.Is(answer, errRefused) {
				validUntil = 0
			}
			if held := c.lease.Load() != nil; held != (now < validUntil) || held && now+pause > validUntil {
				t.Fatalf("at %s holds %t and sleeps %s, valid until %s", now, held, pause, validUntil)
			}
			now += pause
		}
	})
}
