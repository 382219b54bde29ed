package addons

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson-os/keelson/internal/cluster/kubeapi"
	"github.com/keelson-os/keelson/internal/cluster/pki"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

const (
	metricsName = "metrics-server"
	// metricsGrace is how long trouble may last before it is shown. A start takes two scrapes.
	metricsGrace = 3 * time.Minute
	metricsRetry = 2 * time.Second
)

type metricsValues struct {
	Image, Kube, PKIDir, EgressDir, Socket, Signer string
	User                                           int
}

// metricsServer deploys metrics-server. It never waits, since no node needs it to be ready.
//
// An APIService that nothing answers makes discovery fail, and with it the deletion
// of every namespace. So ours exists only while one of the pods is ready.
type metricsServer struct {
	applier
	grace time.Duration
	// pods holds CoreDNS's too.
	pods *kubeapi.Mirror[systemPod]
	api  *kubeapi.Mirror[metricsAPI]
	// removed is set while nothing of ours is known to be left.
	removed bool
	// troubled is when the present trouble began.
	troubled time.Time
}

type systemPod struct {
	name, node, trouble string
	metrics, ready      bool
}

func keepSystemPod(pod *corev1.Pod) systemPod {
	state := keepDNSPod(pod)
	return systemPod{pod.Name, pod.Spec.NodeName, state.trouble, pod.Labels["k8s-app"] == pki.MetricsService, state.ready}
}

func (m *metricsServer) reconcile(ctx context.Context, tx *graph.Tx) error {
	trouble, err := m.deploy(ctx, tx)
	if err != nil {
		trouble = err.Error()
		tx.After(metricsRetry)
	}
	if trouble == "" {
		m.troubled = time.Time{}
	} else if m.troubled.IsZero() {
		m.troubled = time.Now()
	}
	left := m.grace - time.Since(m.troubled)
	if trouble != "" && left <= 0 {
		resources.Notices.SetID(tx, metricsName, []string{"The add-on metricsServer does not work: " + trouble})
		return nil
	}
	if trouble != "" {
		tx.After(left)
	}
	resources.Notices.DeleteID(tx, metricsName)
	return nil
}

// deploy returns what is wrong with this node's pod, if anything.
func (m *metricsServer) deploy(ctx context.Context, tx *graph.Tx) (trouble string, err error) {
	settings, deploys := controlPlane(tx)
	if !deploys {
		m.unwatch()
		m.disconnect()
		return "", nil
	}
	files, issued := resources.Credentials.GetID(tx, pki.MetricsServer)
	// Others say what these two wait for.
	if connected := m.connect(tx) == nil; !connected || !issued {
		return "", nil
	}
	objects, err := render("metrics-server.yaml", metricsValues{
		Image: layout.SystemImage, Kube: layout.Kube, PKIDir: pki.MetricsServerOwner.Dir, Signer: files.Signer, User: resources.UserKube,
		EgressDir: filepath.Dir(resources.EgressSocket), Socket: filepath.Base(resources.EgressSocket),
	})
	if err != nil {
		return "", err
	}
	if !settings.Addons.MetricsServer.On() {
		m.unwatch()
		return "", m.remove(ctx, objects)
	}
	m.watch(ctx, tx)
	seen, err := m.look(settings.Node)
	switch {
	case err != nil:
		return "", err
	case seen.api.foreign:
		return "", m.remove(ctx, objects)
	}
	m.removed = false
	return seen.trouble(), errors.Join(m.announce(ctx, seen, files.CA), m.start(ctx, tx, seen, objects))
}

// start lets CoreDNS go first. The node's readiness waits for that, and it shows that pods have a network and Services.
func (m *metricsServer) start(ctx context.Context, tx *graph.Tx, seen metricsView, objects []object) error {
	switch {
	case seen.own.ready:
		return m.apply(ctx, tx, objects, resync)
	case seen.dns:
		return m.apply(ctx, tx, objects, missingResync)
	}
	return nil
}

func (m *metricsServer) announce(ctx context.Context, seen metricsView, caFile string) error {
	if !seen.own.ready && !seen.elsewhere {
		return seen.api.withdraw(ctx, m.client)
	}
	ca, err := os.ReadFile(caFile)
	if err != nil {
		return err
	}
	// Control planes differ during a rotation, and would answer each other's change without end.
	if last := m.applied[metricsAPIPath]; seen.api.ours && last.yaml == string(ca) && time.Since(last.at) < resync {
		return nil
	}
	if err = seen.api.register(ctx, m.client, ca); err == nil {
		m.applied[metricsAPIPath] = applied{string(ca), time.Now()}
	}
	return err
}

func (m *metricsServer) remove(ctx context.Context, objects []object) error {
	if m.removed {
		return nil
	}
	clear(m.applied)
	apis, err := kubeapi.List(ctx, m.client, metricsAPIs)
	for _, api := range apis {
		err = keepMetricsAPI(&api).withdraw(ctx, m.client)
	}
	for _, o := range slices.Backward(objects) {
		if err == nil {
			err = m.client.Delete(ctx, o.path)
		}
	}
	m.removed = err == nil
	return err
}

// stop takes this node's pod out of service, which its kubelet no longer can. Were
// it the last, a release without metrics-server would be left with a dead APIService.
func (m *metricsServer) stop(ctx context.Context, tx *graph.Tx) error {
	settings, _ := resources.Settings.Get(tx)
	if m.pods == nil || m.connect(tx) != nil {
		return nil //nolint:nilerr // Without an apiserver there is nobody to tell.
	}
	seen, err := m.look(settings.Node)
	if err == nil && seen.own.name != "" {
		err = m.client.Delete(ctx, kubeapi.PodPath(metav1.NamespaceSystem, seen.own.name))
	}
	if err == nil && !seen.elsewhere {
		err = seen.api.withdraw(ctx, m.client)
	}
	if err != nil {
		slog.Info("metrics-server was not taken out of service", "error", err)
	}
	return nil
}

func (m *metricsServer) watch(ctx context.Context, tx *graph.Tx) {
	if m.pods == nil {
		pods := kubeapi.Pods("metadata.namespace=" + metav1.NamespaceSystem)
		pods.Labels = "k8s-app in (kube-dns," + pki.MetricsService + ")"
		m.pods = kubeapi.Watch(ctx, m.client, pods, keepSystemPod, tx.Wake)
		m.api = kubeapi.Watch(ctx, m.client, metricsAPIs, keepMetricsAPI, tx.Wake)
	}
}

func (m *metricsServer) unwatch() {
	if m.pods != nil {
		m.pods.Stop()
		m.api.Stop()
		m.pods, m.api = nil, nil
	}
}

// metricsView is what the apiserver last said.
type metricsView struct {
	api metricsAPI
	// own is this node's pod, or the ready one of two.
	own systemPod
	// elsewhere is set if another node's pod is ready, and dns if any of CoreDNS's is.
	elsewhere, dns bool
}

func (m *metricsServer) look(node string) (metricsView, error) {
	pods, errPods := m.pods.Items()
	apis, errAPI := m.api.Items()
	seen := metricsView{api: apis[metricsAPIName]}
	for _, pod := range pods {
		switch {
		case !pod.metrics:
			seen.dns = seen.dns || pod.ready
		case pod.node != node:
			seen.elsewhere = seen.elsewhere || pod.ready
		case !seen.own.ready:
			seen.own = pod
		}
	}
	return seen, cmp.Or(errPods, errAPI)
}

func (v metricsView) trouble() string {
	if v.own.ready && v.api.unavailable != "" {
		return fmt.Sprintf("the apiservers report %s, and so no namespace can be deleted. See: kubectl describe apiservice %s", v.api.unavailable, metricsAPIName)
	}
	if v.own.ready || !v.dns {
		return ""
	}
	state := "is not ready"
	if v.own.trouble != "" {
		state = "reports " + v.own.trouble
	}
	return fmt.Sprintf("its pod on this node %s. See: kubectl -n kube-system describe daemonsets,pods -l k8s-app=%s", state, pki.MetricsService)
}
