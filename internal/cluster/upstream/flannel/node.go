package flannel

import (
	"context"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/flannel-io/flannel/pkg/lease"
	"github.com/flannel-io/flannel/pkg/subnet"
	"github.com/flannel-io/flannel/pkg/subnet/kube"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/keelson-os/keelson/internal/pace"
)

const annotationPrefix = "flannel.alpha.coreos.com"

// ownNode follows the life of this node's Node. Flannel by itself fails if the
// Node has no range yet, and never notices that it was replaced.
type ownNode struct {
	// assigned is closed once the Node has a pod range.
	assigned chan struct{}
	// replaced is closed once that Node is gone.
	replaced chan struct{}

	uid      types.UID
	markGone func()
}

func newOwnNode() *ownNode {
	n := &ownNode{assigned: make(chan struct{}), replaced: make(chan struct{})}
	n.markGone = sync.OnceFunc(func() { close(n.replaced) })
	return n
}

func watchNode(ctx context.Context, kubeconfig, name string) (*ownNode, error) {
	cfg, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	client, err := corev1client.NewForConfig(cfg)
	if err != nil {
		return nil, err
	}
	awaitAccess(ctx, client.Nodes())
	n := newOwnNode()
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client.RESTClient(), "nodes", metav1.NamespaceAll,
			fields.OneTermEqualSelector(metav1.ObjectNameField, name)),
		ObjectType: &corev1.Node{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    n.observe,
			UpdateFunc: func(_, obj any) { n.observe(obj) },
			DeleteFunc: func(any) { n.observe(&corev1.Node{}) },
		},
	})
	go informer.RunWithContext(ctx)
	return n, nil
}

// awaitAccess waits out the moment in which a new cluster has yet to let nodes list
// one another. An informer that is refused would sleep for a second or more.
func awaitAccess(ctx context.Context, nodes corev1client.NodeInterface) {
	for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(pace.Since(50*time.Millisecond, start)) {
		if _, err := nodes.List(ctx, metav1.ListOptions{Limit: 1}); !apierrors.IsForbidden(err) {
			return
		}
	}
}

func (n *ownNode) observe(obj any) {
	node, ok := obj.(*corev1.Node)
	switch {
	case !ok:
	case n.uid == "" && node.Spec.PodCIDR != "":
		n.uid = node.UID
		close(n.assigned)
	case n.uid != "" && n.uid != node.UID:
		n.markGone()
	}
}

func newSubnetManager(ctx context.Context, o options) (subnet.Manager, error) {
	if err := os.Setenv("NODE_NAME", o.nodeName); err != nil {
		return nil, err
	}
	manager, err := kube.NewSubnetManager(ctx, "", o.kubeconfig, annotationPrefix, o.netConfig, true)
	return patientManager{manager}, err
}

// patientManager covers the moment in which our watch has seen the Node's range
// and flannel's own has not.
type patientManager struct{ subnet.Manager }

func (m patientManager) AcquireLease(ctx context.Context, attrs *lease.LeaseAttrs) (*lease.Lease, error) {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		own, err := m.Manager.AcquireLease(ctx, attrs)
		if err == nil || !strings.Contains(err.Error(), "pod cidr not assigned") || time.Now().After(deadline) {
			return own, err
		}
	}
}
