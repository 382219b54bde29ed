package clock

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/ntp"
	"github.com/keelson-os/keelson/internal/statefile"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

var (
	loopback = netip.MustParseAddr("127.0.0.1")
	offers   = graph.Kind[[]netip.Addr]{Name: "offers"}
	today    = built.Add(100 * day)
)

// fakeClock runs beside the host's clock, which it only reads.
type fakeClock struct{ ahead, slews atomic.Int64 }

func (c *fakeClock) now() time.Time  { return time.Now().Round(0).Add(time.Duration(c.ahead.Load())) }
func (c *fakeClock) set(t time.Time) { c.ahead.Store(int64(time.Until(t))) }

func (c *fakeClock) step(by time.Duration) error {
	c.ahead.Add(int64(by))
	return nil
}

func (c *fakeClock) slew(offset, time.Duration) error {
	c.slews.Add(1)
	return nil
}

// machine has a clock, a disk, and a server on loopback that starts out silent.
type machine struct {
	*testing.T
	clock, server fakeClock
	answers       atomic.Bool
	asked         atomic.Int64
	port          uint16
	state         resources.VolumeStatus
	run           string

	graph *graph.Graph
	stop  func()
	// write changes any input.
	write func(func(*graph.Tx))
}

func newMachine(t *testing.T, rtc time.Time) *machine {
	t.Parallel()
	m := &machine{T: t, state: resources.VolumeStatus{Path: t.TempDir()}, run: t.TempDir()}
	m.clock.set(rtc)
	m.server.set(today)
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(loopback, 0)))
	m.must(err)
	t.Cleanup(func() { _ = conn.Close() })
	m.port = conn.LocalAddr().(*net.UDPAddr).AddrPort().Port()
	go func() {
		_ = ntp.Serve(conn, func() (time.Time, bool) {
			m.asked.Add(1)
			return m.server.now(), m.answers.Load()
		})
	}()
	return m
}

func (m *machine) must(err error) {
	m.Helper()
	if err != nil {
		m.Fatal(err)
	}
}

func lookup(_ context.Context, _, host string) ([]netip.Addr, error) {
	if host == "ntp.test" {
		return []netip.Addr{loopback}, nil
	}
	return nil, errors.New("no such host")
}

// start runs machined, with DHCP naming the server and no config yet.
func (m *machine) start() {
	k := &keeper{
		system: &m.clock, firstRetry: 10 * ms, asker: asker{lookup: lookup, port: m.port, built: built},
		bootFile: statefile.File[boot]{Path: filepath.Join(m.run, "clock.json"), Version: 1},
		offers: Offers{offers, func(r graph.Reader) []netip.Addr {
			servers, _ := offers.Get(r)
			return servers
		}},
	}
	var source graph.Controller
	source, m.write = graphtest.Source(offers)
	source.Outputs = k.controller().Inputs
	m.graph, m.stop = graphtest.Run(m.T, source, k.controller())
	m.write(func(tx *graph.Tx) {
		resources.Volume.SetID(tx, layout.PartitionState, m.state)
		offers.Set(tx, []netip.Addr{loopback})
		resources.Addresses.Set(tx, resources.AddressSet{})
	})
	m.await("a pass", m.graph.Settled)
}

func (m *machine) configure(t config.Time) {
	m.write(func(tx *graph.Tx) {
		resources.Settings.Set(tx, document.Settings{Spec: config.Node{Time: t}})
		resources.Host.Set(tx, resources.HostStatus{})
	})
	m.await("a pass", m.graph.Settled)
}

func (m *machine) await(what string, holds func() bool) {
	m.Helper()
	graphtest.Await(m.T, m.graph, what, holds)
}

func (m *machine) status() Status {
	s, _ := status.Get(m.graph)
	return s
}

// wantWait also checks that nothing may be issued meanwhile.
func (m *machine) wantWait(words string) {
	m.Helper()
	m.await(words, func() bool {
		waits := m.graph.Waiting()
		return len(waits) == 1 && strings.Contains(waits[0].Reason, words)
	})
	if _, ok := resources.TrustedClock.Get(m.graph); ok {
		m.Fatal("the clock is trusted")
	}
}

func (m *machine) wantTrust(want resources.ClockTrust, date time.Time) {
	m.Helper()
	m.await("a trusted clock", func() bool {
		got, ok := resources.TrustedClock.Get(m.graph)
		return ok && got == want && m.status().Synced == want.Synced && len(m.graph.Waiting()) == 0
	})
	m.wantNear("the clock", m.clock.now(), date)
}

func (m *machine) wantNear(what string, got, want time.Time) {
	m.Helper()
	if got.Before(want) || got.Sub(want) > 5*time.Minute {
		m.Fatalf("%s shows %s, want %s", what, got, want)
	}
}

func (m *machine) saved() time.Time {
	saved, err := savedFile(m.state).Load()
	m.must(err)
	return saved
}

// justBefore allows for the error of a measurement.
func justBefore(t time.Time) time.Time { return t.Add(-answerTimeout) }

func TestNoControllerInNamespaces(t *testing.T) {
	if got := Controllers(platform.Platform{}, Offers{}); len(got) > 0 {
		t.Errorf("got %d", len(got))
	}
}

func TestAPlausibleClockWaitsForNoServer(t *testing.T) {
	m := newMachine(t, today)
	m.start()
	m.configure(config.Time{})
	// This is the very pass that first saw the config.
	if _, ok := resources.TrustedClock.Get(m.graph); !ok || len(m.graph.Waiting()) > 0 {
		t.Fatalf("trusted: %t, waiting for %+v", ok, m.graph.Waiting())
	}
	m.wantNear("the saved time", m.saved(), today)

	m.await("the trouble", func() bool { return m.status().Trouble == "127.0.0.1 does not answer" })
	m.answers.Store(true)
	m.wantTrust(resources.ClockTrust{Synced: true}, today)
}

func TestTheClockStartsIn1970(t *testing.T) {
	m := newMachine(t, time.Unix(0, 0))
	m.start()
	m.configure(config.Time{})
	const reason = "started on 1970-01-01, before the last date known, 2026-06-01 (127.0.0.1 does not answer)"
	m.wantWait(reason)
	m.wantNear("the clock", m.clock.now(), built)

	m.stop()
	m.start()
	m.configure(config.Time{})
	m.wantWait(reason)

	m.server.set(time.Unix(100, 0))
	m.answers.Store(true)
	m.wantWait("gives a date before this image was built")
	if m.clock.slews.Load() > 0 {
		t.Error("the kernel was told that the clock is right")
	}

	m.server.set(today)
	m.wantTrust(resources.ClockTrust{Synced: true, Steps: 1}, justBefore(today))
	m.wantNear("the saved time", m.saved(), justBefore(today))
}

func TestNTPLowersTheSavedTime(t *testing.T) {
	m := newMachine(t, today)
	future := today.Add(5 * year)
	m.must(savedFile(m.state).Save(future))
	m.start()
	m.configure(config.Time{})
	m.wantWait(future.Format(time.DateOnly))
	m.wantNear("the clock", m.clock.now(), future)

	m.answers.Store(true)
	m.wantTrust(resources.ClockTrust{Synced: true, Steps: 1, Rewinds: 1}, justBefore(today))
	m.wantNear("the saved time", m.saved(), justBefore(today))
}

func TestTheConfigDecidesWhetherToWait(t *testing.T) {
	t.Run("required", func(t *testing.T) {
		m := newMachine(t, today)
		m.start()
		m.configure(config.Time{Sync: config.SyncRequired, Servers: []string{"typo.test"}})
		m.wantWait("time.sync is required (typo.test is a name that does not resolve)")
		m.answers.Store(true)
		m.configure(config.Time{Sync: config.SyncRequired, Servers: []string{"typo.test", "ntp.test"}})
		m.wantTrust(resources.ClockTrust{Synced: true}, today)
		if s := m.status(); s.From != "config" || s.Last.Server != "ntp.test" {
			t.Errorf("the status is %+v", s)
		}
	})
	t.Run("off", func(t *testing.T) {
		m := newMachine(t, time.Unix(0, 0))
		m.answers.Store(true)
		m.start()
		m.configure(config.Time{Sync: config.SyncOff})
		m.wantTrust(resources.ClockTrust{}, built)
		if s := m.status(); len(s.Servers) > 0 || m.asked.Load() > 0 {
			t.Errorf("the status is %+v, and the server was asked %d times", s, m.asked.Load())
		}
	})
}

func TestABlankNodeTakesTheTimeFromDHCPsServer(t *testing.T) {
	m := newMachine(t, today.Add(year))
	m.start()
	if saved := m.saved(); !saved.IsZero() {
		t.Errorf("saved %s", saved)
	}
	m.answers.Store(true)
	m.write(func(tx *graph.Tx) { resources.ClaimCode.Set(tx, identity.ClaimCode{}) })
	m.wantTrust(resources.ClockTrust{Synced: true, Steps: 1, Rewinds: 1}, justBefore(today))
}

func TestASyncedClockJumpsOnTheSecondWord(t *testing.T) {
	m := newMachine(t, today)
	m.answers.Store(true)
	m.start()
	m.configure(config.Time{})
	m.wantTrust(resources.ClockTrust{Synced: true}, today)

	before := m.asked.Load()
	m.server.set(today.Add(day))
	m.configure(config.Time{Servers: []string{"ntp.test"}})
	m.wantTrust(resources.ClockTrust{Synced: true, Steps: 1}, justBefore(today.Add(day)))
	if asked := m.asked.Load() - before; asked < 2 {
		t.Errorf("the server was asked %d times", asked)
	}
}

func TestADamagedFileIsReplacedAndShutdownSaves(t *testing.T) {
	m := newMachine(t, today)
	m.must(os.WriteFile(savedFile(m.state).Path, []byte("{"), 0o600))
	m.start()
	m.configure(config.Time{})
	m.wantTrust(resources.ClockTrust{}, today)
	m.clock.set(today.Add(day))
	m.must(m.graph.Teardown(t.Context()))
	m.wantNear("the saved time", m.saved(), today.Add(day))
}
