package policy

import (
	"context"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/keelson-os/keelson/internal/addon"
	"github.com/keelson-os/keelson/internal/addon/handover"
)

// awaitPosted returns once the Node is as this boot's kubelet sees it.
func awaitPosted(ctx context.Context, env *addon.Env, bootID string) error {
	nodes, own := env.Client.CoreV1().Nodes(), "metadata.name="+env.Node
	source := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
			o.FieldSelector = own
			return nodes.List(ctx, o)
		},
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			o.FieldSelector = own
			return nodes.Watch(ctx, o)
		},
	}, env.Client)
	_, err := watchtools.UntilWithSync(ctx, source, &corev1.Node{}, nil, func(event watch.Event) (bool, error) {
		node, ok := event.Object.(*corev1.Node)
		return ok && event.Type != watch.Deleted && posted(node, env.Settings, bootID), nil
	})
	return err
}

// posted reports whether the status is of this boot, and has the node's addresses and no others.
func posted(node *corev1.Node, settings handover.Settings, bootID string) bool {
	var ips []netip.Addr
	for _, address := range node.Status.Addresses {
		if ip, err := netip.ParseAddr(address.Address); err == nil && address.Type == corev1.NodeInternalIP {
			ips = append(ips, ip)
		}
	}
	slices.SortFunc(ips, netip.Addr.Compare)
	// In namespaces the boot ID is the host's, so the heartbeat counts too. It is stored in whole seconds.
	fresh := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && !c.LastHeartbeatTime.Time.Before(settings.Since.Truncate(time.Second))
	})
	return node.Status.NodeInfo.BootID == bootID && fresh &&
		slices.Equal(ips, slices.SortedFunc(slices.Values(settings.Addresses), netip.Addr.Compare))
}
