package bench

import (
	"context"
	"fmt"
	"net"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/keelson-os/keelson/test/harness"
)

// pollPause bounds the error of every time that is measured.
const pollPause = 50 * time.Millisecond

// system is a way to make Kubernetes of a site's blank machines.
type system interface {
	// found starts on the control planes, and returns the path of a kubeconfig as soon as there is one.
	// Once finish has returned, the system's own tool has no more to do.
	found(controlPlanes []string) (kubeconfig string, finish func())
	// join makes a worker of a machine that was added since.
	join(worker string)
	voters() (int, error)
	// counts reports whether the system is charged for a program.
	counts(program string) bool
}

// site is a local cluster, and a client of its first control plane.
type site struct {
	*harness.Cluster
	t      *testing.T
	config *rest.Config
	client *kubernetes.Clientset
	// first is the first control plane's IP address.
	first string
}

func newSite(t *testing.T, controlPlanes int, flags ...string) *site {
	c := harness.Create(t, harness.Options{ControlPlanes: controlPlanes, Blank: true, Flags: flags})
	return &site{Cluster: c, t: t, first: c.Machine("cp1").Address}
}

func (s *site) dial(ctx context.Context, _, address string) (net.Conn, error) {
	return s.Dial(ctx, address)
}

func (s *site) connect(kubeconfig string) {
	var err error
	s.config, err = clientcmd.BuildConfigFromFlags("https://"+net.JoinHostPort(s.first, "6443"), kubeconfig)
	s.Must(err)
	s.config.ServerName, s.config.Dial, s.config.QPS = "kubernetes", s.dial, -1
	s.client, err = kubernetes.NewForConfig(s.config)
	s.Must(err)
}

// get never waits as an apiserver that is starting asks it to.
func (s *site) get(path string, into runtime.Object) error {
	return s.client.CoreV1().RESTClient().Get().AbsPath(path).MaxRetries(0).Do(s.Deadline()).Into(into)
}

// await is Eventually at a finer grain.
func (s *site) await(what string, condition func() error) {
	s.t.Helper()
	for start, err := time.Now(), condition(); err != nil; err = condition() {
		if time.Since(start) > s.Patience {
			s.t.Fatalf("gave up waiting for %s: %v", what, err)
		}
		time.Sleep(pollPause)
	}
}

func (s *site) awaitReady(nodes ...string) {
	s.t.Helper()
	for _, name := range nodes {
		s.await(name+" to be Ready", func() error {
			var node corev1.Node
			if err := s.get("/api/v1/nodes/"+name, &node); err != nil {
				return err
			}
			return harness.NodeReady(&node)
		})
	}
}

// awaitCalm waits until every pod is ready, and each node has one.
func (s *site) awaitCalm(nodes int) {
	s.t.Helper()
	s.Eventually("every pod to be ready", func() error {
		var pods corev1.PodList
		if err := s.get("/api/v1/pods", &pods); err != nil {
			return err
		}
		used := map[string]bool{}
		for _, pod := range pods.Items {
			if statuses := pod.Status.ContainerStatuses; len(statuses) == 0 || !statuses[0].Ready || pod.DeletionTimestamp != nil {
				return fmt.Errorf("%s is not: %+v", pod.Name, statuses)
			}
			used[pod.Spec.NodeName] = true
		}
		if len(used) != nodes {
			return fmt.Errorf("only %v have pods", used)
		}
		return nil
	})
}
