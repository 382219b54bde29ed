package node

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// machined runs the controllers on a node that is n1 and a control plane.
type machined struct {
	*graph.Graph
	stop      func()
	configure func(generation uint64, spec config.Node)
	record    func(resources.Record)
}

// start takes a folder that stands for /run, and so for a boot.
func start(t *testing.T, s *apiServer, run string, grace time.Duration) machined {
	bootID := filepath.Join(run, "boot_id")
	must(0, os.WriteFile(bootID, []byte("kernel\n"), 0o600))
	settings, setSettings := graphtest.Source(resources.Settings)
	records, setRecords := graphtest.Source(resources.Records)
	credentials, setCredentials := graphtest.Source(resources.Credentials)
	balancer, setBalancer := graphtest.Source(resources.Balancer)
	var m machined
	m.Graph, m.stop = graphtest.Run(t, settings, records, credentials, balancer, registration(filepath.Join(run, "marker")), own(bootID), all(grace))
	setCredentials(func(tx *graph.Tx) {
		for _, id := range []string{resources.KubeletBootstrap, resources.KubeletClient, resources.Admin} {
			resources.Credentials.SetID(tx, id, resources.CredentialFiles{Kubeconfig: s.kubeconfig})
		}
	})
	setBalancer(func(tx *graph.Tx) {
		resources.Balancer.SetID(tx, resources.APIServer, resources.BalancerStatus{Healthy: []string{"n1"}})
	})
	m.record = func(r resources.Record) {
		setRecords(func(tx *graph.Tx) { resources.Records.Set(tx, map[string]resources.Record{"n1": r}) })
	}
	m.configure = func(generation uint64, spec config.Node) {
		setSettings(func(tx *graph.Tx) {
			resources.Settings.Set(tx, document.Settings{Header: document.Header{Node: "n1", Generation: generation}, Spec: spec})
		})
	}
	return m
}

func (m machined) apply(generation uint64, spec config.Node) {
	m.configure(generation, spec)
	m.record(resources.Record{Generation: generation, Roles: spec.Roles, Labels: spec.Labels, Taints: spec.Taints})
}

// waitsOnlyFor awaits a node that waits for just these words, or with none for nothing.
func (m machined) waitsOnlyFor(t *testing.T, words ...string) {
	t.Helper()
	graphtest.Await(t, m.Graph, fmt.Sprintf("the waits %q", words), func() bool {
		return m.Settled() && slices.EqualFunc(m.Waiting(), words, func(w graph.Wait, word string) bool { return strings.Contains(w.Reason, word) })
	})
}

func post(status corev1.ConditionStatus, message string, at time.Time) func(*corev1.Node) {
	return func(n *corev1.Node) {
		n.Status.NodeInfo.BootID = "kernel"
		n.Status.DaemonEndpoints.KubeletEndpoint.Port = 10250
		n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status, Message: message, LastHeartbeatTime: metav1.NewTime(at)}}
	}
}

func TestLifeOfANode(t *testing.T) {
	s, run := newAPIServer(t, nil), t.TempDir()
	spec := config.Node{Roles: config.Roles{config.RoleControlPlane}, Labels: pairs{"zone": "a"}, Taints: pairs{"gpu": "NoSchedule"}}
	m := start(t, s, run, 0)
	m.configure(1, spec)
	m.waitsOnlyFor(t, "kubelet to post", "a control plane to set", "from etcd")
	if n := s.get(); n.Labels["zone"] != "a" || len(n.Spec.Taints) != 2 {
		t.Fatalf("the Node was registered with %q", shown(n))
	}
	m.apply(1, spec)
	s.change(post(corev1.ConditionFalse, "PLEG is not healthy", time.Now()))
	m.waitsOnlyFor(t, "PLEG is not healthy")
	s.change(post(corev1.ConditionTrue, "", time.Now()))
	m.waitsOnlyFor(t)
	if status, _ := Registered.Get(m); status.KubeletPort != 10250 {
		t.Errorf("got %+v", status)
	}

	spec = config.Node{Roles: config.AllRoles()}
	m.apply(2, spec)
	m.waitsOnlyFor(t)
	if n := s.get(); n.Labels["zone"] != "" || len(n.Spec.Taints) != 0 {
		t.Fatalf("the Node still has %q", shown(n))
	}

	// A restart of machined takes the status as it is, and a reboot does not.
	m.stop()
	hourAgo := time.Now().Add(-time.Hour)
	s.change(post(corev1.ConditionTrue, "", hourAgo))
	must(0, os.Chtimes(filepath.Join(run, "marker"), hourAgo, hourAgo))
	m = start(t, s, run, 0)
	m.apply(2, spec)
	m.waitsOnlyFor(t)
	m.stop()
	m = start(t, s, t.TempDir(), 0)
	m.apply(2, spec)
	m.waitsOnlyFor(t, "kubelet to post")
}

func TestNodesFollowTheirRecords(t *testing.T) {
	marked := converge(bare(nil), 2, config.Node{Roles: worker})
	for name, c := range map[string]struct {
		node    *corev1.Node
		record  resources.Record
		grace   time.Duration
		deleted bool
	}{
		"removed":             {marked, resources.Record{Generation: 2, Roles: worker, Removed: true}, time.Hour, true},
		"only etcd":           {marked, resources.Record{Generation: 3, Roles: config.Roles{config.RoleEtcd}}, time.Hour, true},
		"an old tombstone":    {marked, resources.Record{Generation: 1, Removed: true}, 0, false},
		"unmarked and new":    {bare(nil), resources.Record{Removed: true}, time.Hour, false},
		"unmarked for longer": {bare(nil), resources.Record{Removed: true}, 20 * time.Millisecond, true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newAPIServer(t, c.node.DeepCopy())
			m := start(t, s, t.TempDir(), c.grace)
			m.configure(2, config.Node{Roles: config.AllRoles()})
			m.waitsOnlyFor(t, "kubelet to post", "a control plane to set", "from etcd")
			m.record(c.record)
			if c.deleted {
				m.waitsOnlyFor(t, "Node n1 to exist")
			} else {
				m.waitsOnlyFor(t, "kubelet to post", "a control plane to set")
			}
			if gone := s.get() == nil; gone != c.deleted {
				t.Errorf("deleted: %t", gone)
			}
		})
	}
}

func TestOlderSettingsDoNotWaitForTheirTaints(t *testing.T) {
	m := start(t, newAPIServer(t, converge(bare(nil), 2, config.Node{Roles: worker})), t.TempDir(), time.Hour)
	m.configure(1, config.Node{Roles: worker, Taints: map[string]string{"old": "NoSchedule"}})
	m.waitsOnlyFor(t, "kubelet to post")
}

func TestReadiness(t *testing.T) {
	const noNetwork = "container runtime network not ready: NetworkReady=false reason:NetworkPluginNotReady"
	since := time.Unix(100, 5e8)
	for name, c := range map[string]struct {
		status       corev1.ConditionStatus
		message      string
		at           int64
		kernel, want string
		cni          config.CNI
	}{
		"ready in the same second": {corev1.ConditionTrue, "", 100, "kernel", "", config.CNIVXLAN},
		"from before":              {corev1.ConditionTrue, "", 99, "kernel", "to post", config.CNIVXLAN},
		"the clock went back":      {corev1.ConditionTrue, "", 999, "rebooted", "to post", config.CNIVXLAN},
		"silent":                   {corev1.ConditionUnknown, "Kubelet stopped posting node status.", 101, "kernel", "stopped posting", config.CNINone},
		"no network":               {corev1.ConditionFalse, noNetwork, 101, "kernel", "no pod network", config.CNIVXLAN},
		"no network wanted":        {corev1.ConditionFalse, noNetwork, 101, "kernel", "", config.CNINone},
		"more than the network":    {corev1.ConditionFalse, "[" + noNetwork + ", CSINode]", 101, "kernel", "CSINode", config.CNINone},
	} {
		n := bare(nil)
		post(c.status, c.message, time.Unix(c.at, 0))(n)
		err := needReady(ownViewOf(n), boot{c.kernel, since}, c.cni)
		if (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}
