package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"runtime"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson-os/keelson/internal/cluster/kubeapi"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// Registration holds the time at which, in this boot, the Node was first known to
// exist. The kubelet starts only after it.
var Registration = graph.Kind[time.Time]{Name: "registrations", Awaited: "the node to register with Kubernetes"}

// registration creates the Node ahead of the kubelet, and as the kubelet.
//
// A kubelet is not Ready until it has made its CSINode, for which the Node must
// exist. It tries for 3 seconds, again at 19 and again at 140, while on a slow
// machine its own registration comes late. The pod range is also allocated while
// the kubelet starts, instead of afterwards.
//
// The marker's time of change is what lasts over a restart of machined.
func registration(marker string) graph.Controller {
	return graph.Controller{
		Name:    "node-registration",
		Inputs:  graph.Kinds{resources.Settings, resources.Refused, resources.Credentials, resources.Balancer, resources.TrustedClock},
		Outputs: graph.Kinds{Registration},
		Reconcile: func(ctx context.Context, tx *graph.Tx) error {
			if run, err := Wanted(tx); err != nil {
				return err
			} else if !run {
				Registration.Delete(tx)
				return os.RemoveAll(marker)
			}
			if _, err := os.Stat(marker); errors.Is(err, fs.ErrNotExist) {
				if err := register(ctx, tx); err != nil {
					return err
				}
				if err := os.WriteFile(marker, nil, 0o600); err != nil {
					return err
				}
			}
			since, err := markedAt(marker)
			if err == nil {
				Registration.Set(tx, since)
			}
			return err
		},
	}
}

// markedAt returns the marker's time. One that is in the future, since the clock
// was set back, would disown every heartbeat until then, and goes back for good.
func markedAt(marker string) (time.Time, error) {
	info, err := os.Stat(marker)
	if err != nil {
		return time.Time{}, err
	}
	if now := time.Now(); info.ModTime().After(now) {
		// The kubelet may have posted since the step, and posts only every few minutes.
		past := now.Round(0).Add(-time.Minute)
		return past, os.Chtimes(marker, past, past)
	}
	return info.ModTime(), nil
}

func register(ctx context.Context, tx *graph.Tx) error {
	settings, _ := resources.Settings.Get(tx)
	files, err := resources.Credentials.NeedID(tx, resources.KubeletBootstrap)
	if err != nil {
		return err
	}
	if err := needAPIServer(tx); err != nil || kubeletRegisters(settings.Spec.Kubelet) {
		return err
	}
	client, err := kubeapi.New(files.Kubeconfig)
	if err != nil {
		return err
	}
	defer client.Close()
	// Looking first keeps a reboot clear of admission webhooks, whose pods may be this node's.
	if err = client.Get(ctx, kubeapi.NodePath(settings.Node), nil); kubeapi.IsNotFound(err) {
		err = client.Create(ctx, kubeapi.Nodes("").Path, newNode(settings))
	}
	if err != nil && kubeapi.Code(err) != http.StatusConflict {
		return fmt.Errorf("cannot register Node %s: %w", settings.Node, err)
	}
	return nil
}

// kubeletRegisters reports whether the config has a setting that takes effect only
// if the kubelet creates the Node.
func kubeletRegisters(kubelet config.Kubelet) bool {
	for _, flag := range []string{"cloud-provider", "provider-id", "node-labels", "register-node", "register-with-taints"} {
		if _, ok := kubelet.Args[flag]; ok {
			return true
		}
	}
	for _, field := range []string{`"providerID"`, `"registerNode"`, `"registerWithTaints"`} {
		if strings.Contains(string(kubelet.Config), field) {
			return true
		}
	}
	return false
}

func newNode(settings document.Settings) *corev1.Node {
	m := kubeletMarks(settings.Spec.Labels)
	labels := map[string]string{corev1.LabelHostname: settings.Node, corev1.LabelOSStable: runtime.GOOS, corev1.LabelArchStable: runtime.GOARCH}
	maps.Copy(labels, m.Labels)
	return &corev1.Node{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Node"},
		ObjectMeta: metav1.ObjectMeta{Name: settings.Node, Labels: labels, Annotations: map[string]string{kubeletNote: m.note()}},
		Spec:       corev1.NodeSpec{Taints: Taints(settings.Spec.Roles, settings.Spec.Taints)},
	}
}
