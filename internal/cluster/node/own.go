package node

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// Status is what the kubelet has posted in this boot.
type Status struct {
	KubeletPort int `json:"kubeletPort"`
}

// Registered exists once the kubelet has posted Ready in this boot. It stays when
// the Node is no longer Ready, which is when people most need to reach the kubelet.
var Registered = graph.Kind[Status]{Name: "nodestatuses", Awaited: "the Node to become Ready"}

// ownView adds the kubelet's status to a view.
type ownView struct {
	view
	ready  corev1.NodeCondition
	bootID string
	port   int
}

func ownViewOf(n *corev1.Node) ownView {
	return ownView{view: viewOf(n), ready: readyCondition(n), bootID: n.Status.NodeInfo.BootID, port: int(n.Status.DaemonEndpoints.KubeletEndpoint.Port)}
}

func readyCondition(n *corev1.Node) corev1.NodeCondition {
	for _, condition := range n.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

// boot tells a status of this boot from one of an earlier.
type boot struct {
	// kernelID is what the kubelet reports. In namespaces it is the host's.
	kernelID string
	// since is before this boot's first kubelet started, by the clock that it uses.
	since time.Time
}

func own(bootIDFile string) graph.Controller {
	var w watch[ownView]
	kernelID := sync.OnceValues(func() ([]byte, error) { return os.ReadFile(bootIDFile) })
	return graph.Controller{
		Name:    "node",
		Inputs:  graph.Kinds{resources.Settings, resources.Refused, resources.Credentials, resources.Balancer, Registration},
		Outputs: graph.Kinds{Registered},
		Reconcile: func(ctx context.Context, tx *graph.Tx) error {
			if run, err := Wanted(tx); !run {
				w.stop()
				Registered.Delete(tx)
				return err
			}
			settings, _ := resources.Settings.Get(tx)
			since, err := Registration.Need(tx)
			if err != nil {
				return err
			}
			id, err := kernelID()
			if err != nil {
				return err
			}
			nodes, err := w.items(ctx, tx, resources.KubeletClient, "metadata.name="+settings.Node, ownViewOf)
			if err != nil {
				return err
			}
			n, ok := nodes[settings.Node]
			if !ok {
				return wait.For("Node %[1]s to exist; if it was deleted, `osctl restart kubelet -n %[1]s` registers it again", settings.Node)
			}
			notReady := needReady(n, boot{strings.TrimSpace(string(id)), since}, settings.Network.CNI)
			if notReady == nil {
				Registered.Set(tx, Status{KubeletPort: n.port})
			}
			ops := kubeletPatch(n.view, kubeletMarks(settings.Spec.Labels))
			return errors.Join(w.patch(ctx, tx, settings.Node, ops), notReady, needMarks(n.view, settings))
		},
	}
}

// needReady returns a wait unless this boot's kubelet says that the Node is Ready.
// Every kubelet posts once as it starts, even if nothing has changed.
func needReady(n ownView, b boot, cni config.CNI) error {
	switch {
	// A heartbeat is stored in whole seconds.
	case n.bootID != b.kernelID || n.ready.LastHeartbeatTime.Time.Before(b.since.Truncate(time.Second)):
		return wait.For("the kubelet to post the Node's status")
	case n.ready.Status == corev1.ConditionTrue:
		return nil
	case cni == config.CNINone && lacksOnlyNetwork(n.ready):
		// The user's pod network can be installed only on a cluster that is up.
		return nil
	case lacksOnlyNetwork(n.ready):
		return wait.For("the Node to become Ready: the kubelet finds no pod network yet")
	}
	return wait.For("the Node to become Ready: %s", strings.TrimSuffix(n.ready.Message, "."))
}

// lacksOnlyNetwork relies on the kubelet putting several reasons in brackets.
func lacksOnlyNetwork(ready corev1.NodeCondition) bool {
	return ready.Status == corev1.ConditionFalse && strings.HasPrefix(ready.Message, "container runtime network not ready")
}

// needMarks returns a wait until the Node shows the config, so that an applied
// config is one that the scheduler sees.
func needMarks(v view, settings document.Settings) error {
	if len(kubeletPatch(v, kubeletMarks(settings.Spec.Labels))) > 0 {
		return wait.For("the Node to get its labels")
	}
	noted, _ := v.noted(controlPlaneNote)
	if noted.Generation > settings.Generation {
		// After a rollback the node runs older settings than the cluster has heard of.
		return nil
	}
	if len(controlPlanePatch(v, controlPlaneMarks(noted.Generation, settings.Spec.Roles, settings.Spec.Labels, settings.Spec.Taints))) > 0 {
		return wait.For("a control plane to set the Node's labels and taints")
	}
	return nil
}
