package addons

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/yaml"

	"github.com/keelson-os/keelson/internal/cluster/kubeapi/kubeapitest"
	"github.com/keelson-os/keelson/internal/cluster/pki"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const metricsDaemonSet = "/apis/apps/v1/namespaces/kube-system/daemonsets/keelson-metrics-server"

// metricsFixture is an apiserver that stores objects, and tells of pods and of the APIService.
type metricsFixture struct {
	t          *testing.T
	graph      *graph.Graph
	write      func(func(*graph.Tx))
	pods, apis chan string
	objects    sync.Map
}

func startMetrics(t *testing.T) *metricsFixture {
	f := &metricsFixture{t: t, pods: make(chan string, 16), apis: make(chan string, 16)}
	kubeconfig, ca := kubeapitest.Serve(t, f.serve), filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(ca, []byte("the CA"), 0o600); err != nil {
		t.Fatal(err)
	}
	var source graph.Controller
	source, f.write = graphtest.Source(resources.Settings)
	source.Outputs = append(source.Outputs, resources.Credentials, resources.Balancer)
	f.graph, _ = graphtest.Run(t, metricsController(0), source)
	f.write(func(tx *graph.Tx) {
		resources.Credentials.SetID(tx, resources.Admin, resources.CredentialFiles{Kubeconfig: kubeconfig})
		resources.Credentials.SetID(tx, pki.MetricsServer, resources.CredentialFiles{CA: ca})
		resources.Balancer.SetID(tx, resources.APIServer, resources.BalancerStatus{Healthy: []string{"cp1"}})
	})
	f.enable(true)
	return f
}

func (f *metricsFixture) enable(on bool) {
	f.write(func(tx *graph.Tx) {
		settings := document.Settings{Spec: config.Node{Roles: config.AllRoles()}}
		settings.Node, settings.Addons.MetricsServer.Enabled = "cp1", &on
		resources.Settings.Set(tx, settings)
	})
	graphtest.Await(f.t, f.graph, "the controller", f.graph.Settled)
}

func (f *metricsFixture) serve(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	events := f.pods
	if r.URL.Path == apiServices {
		events = f.apis
	}
	switch {
	case r.Method == http.MethodPost:
		f.register(string(body))
	case r.Method == http.MethodPatch:
		f.objects.Store(r.URL.Path, string(body))
	case r.Method == http.MethodDelete:
		if old, had := f.objects.LoadAndDelete(r.URL.Path); had && r.URL.Path == metricsAPIPath {
			f.apis <- fmt.Sprintf(`{"type":"DELETED","object":%s}`, old)
		}
	case r.URL.Query().Has("watch"):
		for {
			select {
			case event := <-events:
				_, _ = io.WriteString(w, event)
				_ = http.NewResponseController(w).Flush()
			case <-r.Context().Done():
				return
			}
		}
	default:
		_, _ = fmt.Fprintf(w, `{"metadata":{"resourceVersion":"1"},"items":[%s]}`, f.text(r.URL.Path+"/"+metricsAPIName))
	}
}

func (f *metricsFixture) register(api string) {
	f.objects.Store(metricsAPIPath, api)
	f.apis <- fmt.Sprintf(`{"type":"MODIFIED","object":%s}`, api)
}

func (f *metricsFixture) text(path string) string {
	object, _ := f.objects.Load(path)
	text, _ := object.(string)
	return text
}

func (f *metricsFixture) pod(app, node, ready string) {
	f.pods <- fmt.Sprintf(`{"type":"MODIFIED","object":{"metadata":{"name":"%s-%s","labels":{"k8s-app":%[1]q}},"spec":{"nodeName":%[2]q},`+
		`"status":{"conditions":[{"type":"Ready","status":%q}]}}}`, app, node, ready)
}

// expect waits for what should exist, and for whether there is a notice.
func (f *metricsFixture) expect(deployed, registered, notice bool) {
	f.t.Helper()
	graphtest.Await(f.t, f.graph, fmt.Sprint("DaemonSet, APIService and notice to be ", deployed, registered, notice), func() bool {
		notices, _ := resources.Notices.GetID(f.graph, metricsName)
		return (f.text(metricsDaemonSet) != "") == deployed && (f.text(metricsAPIPath) != "") == registered && (len(notices) > 0) == notice
	})
	if waits := f.graph.Waiting(); len(waits) > 0 {
		f.t.Errorf("the node waits for %+v", waits)
	}
}

func (f *metricsFixture) serving() {
	f.t.Helper()
	f.pod("kube-dns", "cp1", "True")
	f.pod(pki.MetricsService, "cp1", "True")
	f.expect(true, true, false)
}

func TestTheMetricsAPIExistsOnlyWhileServed(t *testing.T) {
	f := startMetrics(t)
	f.expect(false, false, false)
	f.pod("kube-dns", "w1", "True")
	f.expect(true, false, true)
	if err := yaml.UnmarshalStrict([]byte(f.text(metricsDaemonSet)), new(appsv1.DaemonSet)); err != nil {
		t.Error(err)
	}
	f.pod(pki.MetricsService, "cp2", "True")
	f.expect(true, true, true)
	var api apiService
	if err := json.Unmarshal([]byte(f.text(metricsAPIPath)), &api); err != nil || string(api.Spec.CABundle) != "the CA" {
		t.Errorf("the APIService is %+v, %v", api, err)
	}
	f.pod(pki.MetricsService, "cp2", "False")
	f.expect(true, false, true)
	f.serving()
	if f.text("/apis/networking.k8s.io/v1/namespaces/kube-system/networkpolicies/keelson-metrics-server") == "" {
		t.Error("no NetworkPolicy lets the apiservers in")
	}
	f.register(strings.TrimSuffix(f.text(metricsAPIPath), "}") + `,"status":{"conditions":[{"type":"Available","status":"False","reason":"FailedDiscoveryCheck"}]}}`)
	f.expect(true, true, true)

	f.enable(false)
	f.objects.Range(func(path, _ any) bool {
		t.Errorf("%s is left", path)
		return true
	})
}

func TestTheUsersMetricsServerIsLeftAlone(t *testing.T) {
	f := startMetrics(t)
	f.serving()
	theirs := strings.ReplaceAll(f.text(metricsAPIPath), pki.MetricsService, "metrics-server")
	f.register(theirs)
	f.expect(false, true, false)
	f.enable(false)
	if got := f.text(metricsAPIPath); got != theirs {
		t.Errorf("the APIService is %s", got)
	}
}

func TestTheLastToShutDownWithdrawsTheMetricsAPI(t *testing.T) {
	for other, stays := range map[string]bool{"True": true, "False": false} {
		f := startMetrics(t)
		f.pod(pki.MetricsService, "cp2", other)
		f.serving()
		if err := f.graph.Teardown(t.Context()); err != nil || (f.text(metricsAPIPath) != "") != stays {
			t.Errorf("with another pod ready: %s, the APIService is %q, %v", other, f.text(metricsAPIPath), err)
		}
	}
}
