package metrics

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/cluster/recovery"
	"github.com/keelson-os/keelson/internal/cluster/tunnel"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	statsv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/stats/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func certificateUntil(t *testing.T, end int64) string {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{NotAfter: time.Unix(end, 0)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

// fixture is a node that has something of every kind.
type fixture struct {
	t     *testing.T
	graph *graph.Graph
	write func(func(*graph.Tx))
	// etcdHangs has the ledger of backups never answer.
	etcdHangs atomic.Bool
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	g, err := graph.New()
	must(t, err)
	source, write := graphtest.Source(resources.Settings)
	source.Outputs = append(source.Outputs, resources.Config, resources.Service, resources.Balancer, resources.Credentials, tunnel.Links)
	f := &fixture{t: t, graph: g, write: write}
	must(t, g.Add(append(Controllers(f.node()), source,
		graph.Controller{Name: "blocked", Reconcile: func(context.Context, *graph.Tx) error { return wait.For("something") }},
		graph.Controller{Name: "broken", Reconcile: func(context.Context, *graph.Tx) error { return errors.New("no") }},
	)...))
	go func() { _ = g.Run(t.Context()) }() // It ends with the test.
	pair := filepath.Join(t.TempDir(), "pair.pem")
	key := pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: []byte("key")})
	must(t, os.WriteFile(pair, []byte("# stamp\n"+string(key)+certificateUntil(t, 2000)), 0o600))
	cfg := new(document.Config)
	cfg.Trust.Cluster, cfg.Trust.EtcdCA, cfg.Settings.Spec.Roles = "lab", certificateUntil(t, 9000)+certificateUntil(t, 8000), config.AllRoles()
	write(func(tx *graph.Tx) {
		resources.Config.Set(tx, cfg)
		resources.Service.SetID(tx, "etcd", resources.Status{Healthy: true, Restarts: 3})
		resources.Balancer.SetID(tx, "etcd", resources.BalancerStatus{Healthy: []string{"a"}, Unhealthy: map[string]string{"b": "no answer"}})
		resources.Credentials.SetID(tx, "apiserver", resources.CredentialFiles{Pair: pair})
		resources.Credentials.SetID(tx, "gone", resources.CredentialFiles{Pair: pair + ".gone"})
		tunnel.Links.SetID(tx, "b", tunnel.LinkStatus{Reason: "no answer"})
	})
	return f
}

func (f *fixture) node() Node {
	return Node{
		Graph: f.graph,
		Status: func(context.Context, *machinev1.StatusRequest) (*machinev1.StatusResponse, error) {
			return &machinev1.StatusResponse{Name: "a", Roles: []string{"etcd", "worker"}, Version: "v1", Generation: 4, Ready: true}, nil
		},
		Volumes: func() []*statsv1.Volume { return []*statsv1.Volume{{Name: "DATA", SizeBytes: 100, AvailableBytes: 40}} },
		Etcd: func(context.Context) *statsv1.Etcd {
			members := []*statsv1.EtcdMember{{Name: "a", Leader: true, Healthy: true}, {Name: "b", Learner: true}}
			return &statsv1.Etcd{Healthy: true, Members: members, DatabaseBytes: 5, QuotaBytes: 50, Full: true}
		},
		Backups: func(ctx context.Context) (recovery.Standing, error) {
			if f.etcdHangs.Load() {
				<-ctx.Done()
			}
			return recovery.Standing{Last: time.Unix(100, 0), Due: time.Unix(200, 0), Failures: 2}, ctx.Err()
		},
		Tunnels: func() []string { return []string{"w1", "w2"} },
	}
}

func (f *fixture) set(m config.Metrics) {
	f.t.Helper()
	f.write(func(tx *graph.Tx) { resources.Settings.Set(tx, document.Settings{Spec: config.Node{Metrics: m}}) })
	graphtest.Await(f.t, f.graph, "the setting to hold", f.graph.Settled)
}

// takePort returns a listener on a free port of loopback.
func takePort(t *testing.T) (net.Listener, string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	return listener, listener.Addr().String()
}

func (f *fixture) serve() string {
	f.t.Helper()
	listener, address := takePort(f.t)
	must(f.t, listener.Close())
	f.set(config.Metrics{Listen: address})
	return address
}

func get(address string) (string, error) {
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + address + "/metrics")
	if err != nil {
		return "", err
	}
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = errors.New(string(body))
	}
	return string(body), errors.Join(err, response.Body.Close())
}

func TestAScrapeTellsHowTheNodeIs(t *testing.T) {
	f := newFixture(t)
	address := f.serve()
	text, err := get(address)
	must(t, err)
	for line := range strings.Lines(`node_info{cluster_name="lab",name="a",roles="etcd,worker",version="v1"} 1
node_ready 1
config_generation 4
controller_waiting{controller="blocked"} 1
controller_waiting{controller="metrics"} 0
controller_errors_total{controller="blocked"} 0
service_restarts_total{service_name="etcd"} 3
volume_available_bytes{volume="DATA"} 40
etcd_member_voter{member="b"} 0
etcd_member_leader{member="a"} 1
etcd_alarm{alarm="full"} 1
etcd_alarm{alarm="corrupt"} 0
balancer_healthy_servers{balancer="etcd"} 1
balancer_server_healthy{balancer="etcd",server="b"} 0
tunnel_open{server="b"} 0
tunnels_accepted 2
backup_failures 2
backup_last_success_timestamp_seconds 100
backup_due_timestamp_seconds 200
certificate_expiry_timestamp_seconds{certificate="apiserver"} 2000
ca_expiry_timestamp_seconds{ca="etcd"} 9000
`) {
		if !strings.Contains(text, "\nkeelson_"+line) {
			t.Errorf("the scrape lacks %s", line)
		}
	}
	if !regexp.MustCompile(`errors_total{controller="broken"} [1-9]`).MatchString(text) || strings.Contains(text, "gone") {
		t.Errorf("a failed pass is not counted, or a missing certificate has a date:\n%s", text)
	}
	f.etcdHangs.Store(true)
	if text, err := get(address); err != nil || strings.Contains(text, "keelson_backup") || !strings.Contains(text, "keelson_node_ready") {
		t.Errorf("while etcd hangs: %v\n%s", err, text)
	}
}

func namesIn(text string) []string {
	return slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(`keelson_\w+`).FindAllString(text, -1))))
}

func TestTheDocAndTheAlertsNameWhatIsServed(t *testing.T) {
	text, errScrape := get(newFixture(t).serve())
	doc, errDoc := os.ReadFile("../../../docs/metrics.md")
	alerts, errAlerts := os.ReadFile("../../../docs/alerts.yaml")
	must(t, errors.Join(errScrape, errDoc, errAlerts))
	served := namesIn(text)
	if listed := namesIn(string(doc)); !slices.Equal(listed, served) {
		t.Errorf("the doc lists\n%s\nand the node serves\n%s", listed, served)
	}
	for _, name := range namesIn(string(alerts)) {
		if !slices.Contains(served, name) {
			t.Errorf("an alert uses %s, which is not served", name)
		}
	}
}

func TestThePortFollowsTheSetting(t *testing.T) {
	f := newFixture(t)
	notice := func() string {
		notices, _ := resources.Notices.GetID(f.graph, name)
		return strings.Join(notices, "")
	}
	check := func(address string, served bool, words string) {
		t.Helper()
		if _, err := get(address); (err == nil) != served || !regexp.MustCompile(words).MatchString(notice()) {
			t.Fatalf("at %s: %v, with the notice %q", address, err, notice())
		}
	}
	first := f.serve()
	f.set(config.Metrics{Listen: first, Allow: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}})
	check(first, true, "^$")
	rival, second := takePort(t)
	f.set(config.Metrics{Listen: second})
	check(first, false, "another program has the port")
	if _, waits := graph.Waits.GetID(f.graph, name); waits {
		t.Error("the node is not ready, for want of metrics")
	}
	must(t, rival.Close())
	graphtest.Await(t, f.graph, "another attempt", func() bool { return notice() == "" })
	check(second, true, "^$")
	f.set(config.Metrics{Listen: config.MetricsOff})
	check(second, false, "^$")
}

func TestWhoIsAdmitted(t *testing.T) {
	allow := []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24"), netip.MustParsePrefix("fe80::/64")}
	for caller, want := range map[string]bool{"192.0.2.7": true, "::ffff:192.0.2.7": true, "fe80::1%eth0": true, "::1": true, "192.0.3.7": false, "2001:db8::1": false} {
		if address := netip.MustParseAddr(caller); admits(allow, address) != want || !admits(nil, address) {
			t.Errorf("%s: want %t with the list, and true without", caller, want)
		}
	}
}
