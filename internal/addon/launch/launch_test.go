package launch

import (
	"encoding/json"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/addon/handover"
	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/cluster/node"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

var own = []netip.Addr{netip.MustParseAddr("192.0.2.1")}

type fixture struct {
	*testing.T
	graph *graph.Graph
	write func(func(*graph.Tx))
	dir   string
}

// start runs the controller on a worker that lacks only a healthy kubelet.
func start(t *testing.T) *fixture {
	f := &fixture{T: t, dir: t.TempDir()}
	var source graph.Controller
	source, f.write = graphtest.Source(resources.Settings)
	source.Outputs = append(source.Outputs, resources.Addresses, resources.Credentials, resources.Service, resources.Balancer, resources.Servers, node.Registration)
	f.graph, _ = graphtest.Run(t, controller(f.dir), source)
	f.write(func(tx *graph.Tx) {
		resources.Addresses.Set(tx, resources.AddressSet{Node: own})
		resources.Credentials.SetID(tx, resources.KubeletClient, resources.CredentialFiles{Kubeconfig: "kubelet"})
		resources.Balancer.SetID(tx, resources.APIServer, resources.BalancerStatus{Healthy: []string{"cp1"}})
		node.Registration.Set(tx, time.Unix(1, 0))
	})
	f.configure(func(*document.Settings) {})
	return f
}

func (f *fixture) configure(change func(*document.Settings)) {
	settings := document.Settings{Spec: config.Node{Roles: config.Roles{config.RoleWorker}}}
	change(&settings)
	f.write(func(tx *graph.Tx) { resources.Settings.Set(tx, settings) })
	f.settle()
}

func (f *fixture) service(name string, status resources.Status) {
	f.write(func(tx *graph.Tx) { resources.Service.SetID(tx, name, status) })
	f.settle()
}

func (f *fixture) settle() {
	f.Helper()
	graphtest.Await(f.T, f.graph, "the graph to settle", f.graph.Settled)
	if waits := f.graph.Waiting(); len(waits) > 0 {
		f.Fatalf("the node waits for %v", waits)
	}
}

func (f *fixture) spec() resources.Spec {
	spec, _ := resources.ServiceSpec.GetID(f.graph, name)
	return spec
}

func (f *fixture) report(report handover.Report) {
	report.Settings = handover.Digest([]byte(f.spec().Files[settingsFile]))
	data, err := json.Marshal(report)
	if err == nil {
		err = atomicfile.Write(filepath.Join(f.dir, "report.json"), data, 0o644)
	}
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) awaitNotice(words string) {
	f.Helper()
	graphtest.Await(f.T, f.graph, "the notice "+words, func() bool {
		notices, _ := resources.Notices.GetID(f.graph, name)
		return len(notices) == 1 && strings.Contains(notices[0], words)
	})
}

func TestStartsAfterTheKubelet(t *testing.T) {
	f := start(t)
	if spec := f.spec(); len(spec.Args) > 0 {
		t.Fatalf("without a kubelet the spec is %+v", spec)
	}
	f.service(resources.Kubelet, resources.Status{Healthy: true})
	first := f.spec()
	if !first.Optional || len(first.Args) == 0 {
		t.Fatalf("the spec is %+v", first)
	}
	f.configure(func(s *document.Settings) {
		s.Network.Firewall, s.Addons.MetricsServer.Enabled = new(false), new(false)
	})
	if now := f.spec(); now.Files[settingsFile] != first.Files[settingsFile] {
		t.Errorf("settings that no add-on reads restart it: %s", now.Files[settingsFile])
	}
	f.configure(func(s *document.Settings) { s.Spec.Roles = config.Roles{config.RoleEtcd} })
	if !f.spec().Off {
		t.Error("it runs on a node without a kubelet")
	}
}

func TestOnlyALoneControlPlaneSkipsTheElection(t *testing.T) {
	f := start(t)
	f.service(resources.Kubelet, resources.Status{Healthy: true})
	f.configure(func(s *document.Settings) { s.Node, s.Spec.Roles = "cp1", config.AllRoles() })
	for other, alone := range map[config.Role]bool{config.RoleEtcd: true, config.RoleControlPlane: false} {
		f.write(func(tx *graph.Tx) {
			resources.Credentials.SetID(tx, resources.Admin, resources.CredentialFiles{Kubeconfig: "admin"})
			resources.Credentials.SetID(tx, resources.Addons, resources.CredentialFiles{Kubeconfig: "addons"})
			resources.Servers.Set(tx, []resources.Server{{Name: "cp1", Roles: config.AllRoles()}, {Name: "other", Roles: config.Roles{other}}})
		})
		f.settle()
		var got handover.Settings
		err := json.Unmarshal([]byte(f.spec().Files[settingsFile]), &got)
		if want := (handover.Kubeconfigs{Node: "kubelet", Cluster: "addons", Admin: "admin"}); err != nil || got.Alone != alone || got.Kubeconfigs != want {
			t.Errorf("beside a node with the role %s the settings are %+v (%v)", other, got, err)
		}
	}
}

func TestReports(t *testing.T) {
	f := start(t)
	f.service(resources.Kubelet, resources.Status{Healthy: true})
	f.report(handover.Report{Notices: []string{"Something is amiss."}})
	f.awaitNotice("Something is amiss.")
	f.service(name, resources.Status{Exits: 2, LastExit: "out of luck"})
	f.awaitNotice("keep exiting (out of luck)")
}

func TestStopsWhenIdle(t *testing.T) {
	f := start(t)
	f.service(resources.Kubelet, resources.Status{Healthy: true})
	f.report(handover.Report{Idle: true})
	graphtest.Await(t, f.graph, "the service to be turned off", func() bool { return f.spec().Off })
	f.configure(func(s *document.Settings) { s.Addons.NetworkPolicy.Enabled = new(true) })
	if f.spec().Off {
		t.Error("a report on earlier settings keeps it off")
	}
}

func TestNodeIPs(t *testing.T) {
	other := []netip.Addr{netip.MustParseAddr("192.0.2.9"), netip.MustParseAddr("fd00::9")}
	for flag, want := range map[string][]netip.Addr{"": own, "::": own, "nonsense": own, "192.0.2.9, fd00::9": other} {
		if got := nodeIPs(flag, own); !slices.Equal(got, want) {
			t.Errorf("with node-ip %q the addresses are %v; want %v", flag, got, want)
		}
	}
}
