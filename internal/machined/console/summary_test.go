package console

import (
	"context"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/version"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// watched is a node whose console is watched, on a clock that only the test moves.
type watched struct {
	t    *testing.T
	out  screen
	seen int
	do   func(func(*graph.Tx))
}

func watch(t *testing.T) *watched {
	w := &watched{t: t}
	source, do := graphtest.Source(resources.Settings)
	source.Outputs = append(source.Outputs, resources.Addresses, resources.ClaimCode, resources.Service)
	g, err := graph.New()
	if err == nil {
		err = g.Add(append(Summary(g, &w.out), source)...)
	}
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- g.Run(ctx) }()
	t.Cleanup(func() {
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	synctest.Wait()
	w.do = do
	return w
}

func (w *watched) waits(reasons ...string) {
	var waits []graph.Wait
	for _, reason := range reasons {
		waits = append(waits, graph.Wait{Reason: reason, Fault: strings.HasSuffix(reason, "wrong")})
	}
	w.do(func(tx *graph.Tx) { graph.Waits.SetID(tx, "source of settings", waits) })
}

// during returns what is printed while the time passes.
func (w *watched) during(d time.Duration) string {
	time.Sleep(d)
	synctest.Wait()
	text := w.out.String()[w.seen:]
	w.seen += len(text)
	return text
}

func (w *watched) expect(d time.Duration, rows ...string) {
	w.t.Helper()
	want := ""
	if len(rows) > 0 {
		want = "\nKeelson " + version.Version + "\n  " + strings.Join(rows, "\n  ") + "\n\n"
	}
	if got := w.during(d); got != want {
		w.t.Fatalf("in %s the console got:\n%s\nwant:\n%s", d, got, want)
	}
}

func TestSummaryFollowsTheNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, code := watch(t), identity.NewClaimCode()
		w.do(func(tx *graph.Tx) { resources.ClaimCode.Set(tx, code) })
		w.waits("a\x1bconfig")
		blank := []string{"addresses    none yet", "claim code   " + code.String(), "health       blank", "waiting for  a config"}
		w.expect(4 * time.Second)
		w.expect(2*time.Second, blank...)
		w.expect(time.Minute, blank...)

		w.do(func(tx *graph.Tx) {
			resources.ClaimCode.Delete(tx)
			resources.Settings.Set(tx, document.Settings{Header: document.Header{Node: "e1", Cluster: "lab"}, Spec: config.Node{Roles: config.Roles{config.RoleEtcd}}})
			resources.Addresses.Set(tx, resources.AddressSet{All: []netip.Addr{netip.MustParseAddr("192.0.2.11")}})
			resources.Service.SetID(tx, "etcd", resources.Status{})
		})
		w.waits("a flag is wrong", "b", "c", "d", "e", "f")
		const node, addresses = "node         e1 of cluster lab (etcd)", "addresses    192.0.2.11"
		w.expect(6*time.Second, node, addresses, "health       not ready", "services     etcd (not healthy)",
			"config error a flag is wrong", "waiting for  b", "waiting for  c", "waiting for  d", "             and 2 more")

		w.do(func(tx *graph.Tx) { resources.Service.SetID(tx, "etcd", resources.Status{Healthy: true}) })
		w.waits()
		ready := []string{node, addresses, "health       ready", "services     etcd"}
		w.expect(6*time.Second, ready...)
		w.expect(5 * time.Minute)

		w.waits("a moment")
		w.expect(time.Second)
		w.waits()
		w.expect(time.Minute)
		w.expect(4*time.Minute, ready...)
	})
}

func TestSummaryOfANodeThatNeverRests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, text := watch(t), ""
		for i := range 150 {
			w.waits(strings.Repeat("x", i+1))
			text += w.during(time.Second)
		}
		if got := strings.Count(text, "not ready"); got != 2 {
			t.Errorf("want a summary each minute, and got %d in 150 seconds", got)
		}
	})
}
