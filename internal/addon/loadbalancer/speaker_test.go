package loadbalancer

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/keelson-os/keelson/internal/machined/network/nettest"
)

func TestSpeakersIPv4(t *testing.T) {
	t.Parallel()
	if nettest.InNamespace(t) {
		checkSpeakers(t, "192.0.2.1/24", "192.0.2.2/24", "192.0.2.50/32", "198.51.100.1")
	}
}

func TestSpeakersIPv6(t *testing.T) {
	t.Parallel()
	if nettest.InNamespace(t) {
		checkSpeakers(t, "2001:db8::1/64", "2001:db8::2/64", "2001:db8::50/128", "2001:db8:1::1")
	}
}

func checkSpeakers(t *testing.T, here, there, shared, elsewhere string) {
	other, addr := nettest.NewNeighbour(t), netip.MustParsePrefix(shared).Addr()
	must(t, nettest.AddAddresses(here))
	must(t, other.Do(func() error { return nettest.AddAddresses(there, shared) }))
	link, err := netlink.LinkByName("eth0")
	must(t, err)
	events, service := record.NewFakeRecorder(100), &corev1.Service{}
	duties, theirs := make(chan map[netip.Addr]duty), make(chan map[netip.Addr]duty)
	go newSpeaker("here", events).run(duties)
	duties <- map[netip.Addr]duty{addr: {service, fit}, netip.MustParseAddr(elsewhere): {service, fit}}
	expect(t, events, "CannotAnnounce here cannot answer for "+elsewhere)
	expect(t, events, "AddressInUse")
	must(t, other.Do(func() error { return nettest.RemoveAddresses(shared) }))
	expect(t, events, "here answers for")

	must(t, other.Do(func() error { return resolve(addr, link.Attrs().HardwareAddr) }))
	if listener, err := net.Listen("tcp", netip.AddrPortFrom(addr, 80).String()); err == nil {
		t.Errorf("the node has taken %s for its own", listener.Addr())
	}

	// With its mark understood, a fitter node takes the address from one that still answers.
	duties <- map[netip.Addr]duty{addr: {service, doubtful}}
	go func() { _ = other.Do(func() error { newSpeaker("there", events).run(theirs); return nil }) }()
	theirs <- map[netip.Addr]duty{addr: {service, fit}}
	began := time.Now()
	if expect(t, events, "there answers for"); time.Since(began) < patience {
		t.Errorf("the address was taken after only %s", time.Since(began))
	}
	close(theirs)
	expect(t, events, "here answers for")
}

// resolve has the kernel look the address up. Only an answer to its own question makes an entry reachable.
func resolve(addr netip.Addr, want net.HardwareAddr) error {
	conn, err := net.Dial("udp", netip.AddrPortFrom(addr, 9).String())
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	var known []netlink.Neigh
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(instant) {
		_, _ = conn.Write(nil)
		known, _ = netlink.NeighList(0, netlink.FAMILY_ALL)
		if slices.ContainsFunc(known, func(n netlink.Neigh) bool {
			return n.IP.Equal(addr.AsSlice()) && n.State == netlink.NUD_REACHABLE && slices.Equal(n.HardwareAddr, want)
		}) {
			return nil
		}
	}
	return fmt.Errorf("%s is not at %s: %v", addr, want, known)
}

// expect fails on any other Event, but for those of a link that is still coming up.
func expect(t *testing.T, events *record.FakeRecorder, words string) {
	t.Helper()
	for deadline := time.After(time.Minute); ; {
		select {
		case event := <-events.Events:
			if strings.Contains(event, words) {
				return
			}
			if !strings.Contains(event, "CannotAnnounce") {
				t.Fatalf("got %q, want %q", event, words)
			}
		case <-deadline:
			t.Fatalf("no Event says %q", words)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
