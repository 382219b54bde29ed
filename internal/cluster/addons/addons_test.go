package addons

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/keelson-os/keelson/internal/cluster/kubeapi/kubeapitest"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const renewalPath = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/keelson:node-certificates"

type fixture struct {
	t       *testing.T
	graph   *graph.Graph
	write   func(func(*graph.Tx))
	taskDir string
	events  chan string

	mu      sync.Mutex
	objects map[string][]byte
	applies int
}

func start(t *testing.T, roles config.Roles, network config.Network) *fixture {
	f := &fixture{t: t, taskDir: t.TempDir(), events: make(chan string), objects: map[string][]byte{}}
	kubeconfig := kubeapitest.Serve(t, f.serve)
	var source graph.Controller
	source, f.write = graphtest.Source(resources.Settings)
	source.Outputs = append(source.Outputs, resources.Credentials, resources.Balancer, resources.Records, resources.Host)
	f.graph, _ = graphtest.Run(t, append(controllers(t.TempDir(), f.taskDir), source)...)
	f.write(func(tx *graph.Tx) {
		resources.Settings.Set(tx, document.Settings{Network: network, Spec: config.Node{Roles: roles}})
		resources.Host.Set(tx, resources.HostStatus{})
		resources.Records.Set(tx, map[string]resources.Record{})
		resources.Credentials.SetID(tx, resources.Admin, resources.CredentialFiles{Kubeconfig: kubeconfig})
		resources.Balancer.SetID(tx, resources.APIServer, resources.BalancerStatus{Healthy: []string{"cp1"}})
	})
	f.settle()
	return f
}

func (f *fixture) settle() { graphtest.Await(f.t, f.graph, "the controllers", f.graph.Settled) }

func (f *fixture) serve(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.Method == http.MethodPatch:
		f.mu.Lock()
		defer f.mu.Unlock()
		f.objects[r.URL.Path], _ = io.ReadAll(r.Body)
		f.applies++
	case r.URL.Query().Has("watch"):
		select {
		case event := <-f.events:
			_, _ = io.WriteString(w, event)
		case <-r.Context().Done():
		}
	default:
		_, _ = io.WriteString(w, `{"metadata":{"resourceVersion":"1"}}`)
	}
}

func (f *fixture) applied() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.applies
}

func stored[T any](f *fixture, path string) (object T) {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := yaml.UnmarshalStrict(f.objects[path], &object); err != nil || f.objects[path] == nil {
		f.t.Fatalf("%s was not applied as it should be: %v", path, err)
	}
	return object
}

func (f *fixture) awaitWait(part string) {
	f.t.Helper()
	graphtest.Await(f.t, f.graph, "a wait for "+part, func() bool {
		waits := f.graph.Waiting()
		return len(waits) == 0 && part == "" || len(waits) == 1 && part != "" && strings.Contains(waits[0].Reason, part)
	})
}

func TestOnlyLiveKubeletsMayRenew(t *testing.T) {
	f := start(t, config.AllRoles(), config.DefaultNetwork())
	expect := func(want ...string) {
		t.Helper()
		f.settle()
		var got []string
		for _, subject := range stored[rbacv1.ClusterRoleBinding](f, renewalPath).Subjects {
			got = append(got, subject.Name)
		}
		if !slices.Equal(got, want) {
			t.Errorf("bound %v, want %v", got, want)
		}
	}
	expect()
	before := f.applied()
	worker := config.Roles{config.RoleWorker}
	f.write(func(tx *graph.Tx) {
		resources.Records.Set(tx, map[string]resources.Record{
			"w1": {Roles: worker}, "w2": {Roles: worker, Removed: true},
			"cp1": {Roles: config.AllRoles()}, "etcd1": {Roles: config.Roles{config.RoleEtcd}},
		})
	})
	expect("system:node:cp1", "system:node:w1")
	if n := f.applied() - before; n != 1 {
		t.Errorf("%d objects were applied for one change", n)
	}
}

func TestReadyOnceThisBootsCoreDNSIs(t *testing.T) {
	f := start(t, config.AllRoles(), config.DefaultNetwork())
	if ip := stored[corev1.Service](f, "/api/v1/namespaces/kube-system/services/kube-dns").Spec.ClusterIP; ip != "10.43.0.10" {
		t.Errorf("the Service is at %s", ip)
	}
	if pod := stored[appsv1.DaemonSet](f, "/apis/apps/v1/namespaces/kube-system/daemonsets/coredns").Spec.Template.Spec; pod.Containers[0].ImagePullPolicy != corev1.PullNever {
		t.Error("the image may be pulled")
	}
	report := func(name, ready, container, state string) {
		f.events <- fmt.Sprintf(`{"type":"MODIFIED","object":{"metadata":{"name":%q,"resourceVersion":"2"},"status":{`+
			`"conditions":[{"type":"Ready","status":%q}],"containerStatuses":[{"containerID":"containerd://%s","state":{%s}}]}}}`, name, ready, container, state)
	}
	if err := os.Mkdir(filepath.Join(f.taskDir, "new"), 0o700); err != nil {
		t.Fatal(err)
	}
	report("a", "True", "old", "")
	report("b", "False", "new", `"waiting":{"reason":"CrashLoopBackOff"}`)
	f.awaitWait("CrashLoopBackOff")
	report("b", "True", "new", "")
	f.awaitWait("")
}

func TestCoreDNSIsNotAwaitedWithoutWhatItNeeds(t *testing.T) {
	noCNI, noProxy := config.DefaultNetwork(), config.DefaultNetwork()
	noCNI.CNI, noProxy.KubeProxy = config.CNINone, false
	for _, network := range []config.Network{noCNI, noProxy} {
		if f := start(t, config.AllRoles(), network); len(f.graph.Waiting()) > 0 || f.applied() == 0 {
			t.Errorf("%+v: applied %d objects, and waits for %+v", network, f.applied(), f.graph.Waiting())
		}
	}
}

func TestOnlyControlPlanesDeploy(t *testing.T) {
	if f := start(t, config.Roles{config.RoleEtcd, config.RoleWorker}, config.DefaultNetwork()); len(f.graph.Waiting()) > 0 || f.applied() > 0 {
		t.Errorf("applied %d objects, and waits for %+v", f.applied(), f.graph.Waiting())
	}
}

func TestForwardDirective(t *testing.T) {
	for nameservers, want := range map[string]string{
		"": "#",
		"127.0.0.53 ::1 0.0.0.0 fe80::1 10.43.0.10": "#",
		"192.0.2.1 ::1 2001:db8::1 192.0.2.1":       "forward . 192.0.2.1:53 [2001:db8::1]:53 {",
	} {
		var list []netip.Addr
		for address := range strings.FieldsSeq(nameservers) {
			list = append(list, netip.MustParseAddr(address))
		}
		if got := forwardDirective(list, config.DefaultNetwork()); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q", nameservers, got)
		}
	}
}
