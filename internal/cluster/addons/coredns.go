package addons

import (
	"cmp"
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/internal/cluster/kubeapi"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// missingResync takes the place of resync while CoreDNS is awaited, in case
// someone deleted a part of it.
const missingResync = 30 * time.Second

type dnsValues struct {
	Image, Kube, NodeDir string
	Address              netip.Addr
	// Signer restarts the pods when the apiservers switch to another CA.
	Signer string
}

// dnsAddress is the tenth address of the first service range.
func dnsAddress(network config.Network) netip.Addr {
	address := network.ServiceCIDR[0].Masked().Addr()
	for range 10 {
		address = address.Next()
	}
	return address
}

// coreDNS deploys CoreDNS, and waits for this node's pod of it.
type coreDNS struct {
	applier
	taskDir string
	pods    *kubeapi.Mirror[dnsPod]
}

func (c *coreDNS) reconcile(ctx context.Context, tx *graph.Tx) error {
	settings, deploys := controlPlane(tx)
	if !deploys {
		if c.pods != nil {
			c.pods.Stop()
			c.pods = nil
		}
		c.disconnect()
		return nil
	}
	if err := c.connect(tx); err != nil {
		return err
	}
	if c.pods == nil {
		own := kubeapi.Pods("metadata.namespace=kube-system,spec.nodeName=" + settings.Node)
		own.Labels = "k8s-app=kube-dns"
		c.pods = kubeapi.Watch(ctx, c.client, own, keepDNSPod, tx.Wake)
	}
	objects, err := render("coredns.yaml", dnsValues{layout.SystemImage, layout.Kube, nodeDNSDir, dnsAddress(settings.Network), signer(tx)})
	if err != nil {
		return err
	}
	// CoreDNS needs a pod network and Services. Where the user brings either, the
	// node has to be ready first.
	var awaited error
	maxAge := resync
	if settings.Network.CNI != config.CNINone && settings.Network.KubeProxy {
		if awaited = c.available(); awaited != nil {
			maxAge = missingResync
		}
	}
	return cmp.Or(c.apply(ctx, tx, objects, maxAge), awaited)
}

func signer(r graph.Reader) string {
	admin, _ := resources.Credentials.GetID(r, resources.Admin)
	return admin.Signer
}

type dnsPod struct {
	ready     bool
	container string
	// trouble is Kubernetes' word for why the container does not run.
	trouble string
}

func keepDNSPod(pod *corev1.Pod) dnsPod {
	var kept dnsPod
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady {
			kept.ready = condition.Status == corev1.ConditionTrue && pod.DeletionTimestamp == nil
		}
	}
	for _, status := range pod.Status.ContainerStatuses {
		_, kept.container, _ = strings.Cut(status.ContainerID, "://")
		if waiting := status.State.Waiting; waiting != nil && waiting.Reason != "ContainerCreating" {
			kept.trouble = waiting.Reason
		}
	}
	return kept
}

func (c *coreDNS) available() error {
	pods, _ := c.pods.Items()
	var trouble string
	for _, pod := range pods {
		// After a power cut, the apiserver still calls the last boot's container ready.
		if _, err := os.Stat(filepath.Join(c.taskDir, pod.container)); err == nil && pod.ready {
			return nil
		}
		trouble = max(trouble, pod.trouble)
	}
	if trouble != "" {
		return wait.For("CoreDNS, whose pod reports %s (see kubectl -n kube-system describe pods -l k8s-app=kube-dns)", trouble)
	}
	return wait.For("CoreDNS to become available")
}
