package addon

import (
	"context"
	"fmt"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson-os/keelson/internal/addon/handover"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// Addon describes an add-on.
type Addon struct {
	// Name is its key under addons in the cluster file.
	Name string
	On   func(config.Addons) bool
	// RBAC is a manifest of ClusterRoles, Roles and their bindings. Node parts are
	// in the group system:nodes, and cluster parts are the user keelson:addons.
	// It is applied before Cluster.Run, and deleted after Cluster.Remove.
	RBAC          string
	Node, Cluster Part
}

// Part is what an add-on does in one place. Either function may be nil. One that
// returns an error is called again after a pause, and osctl status shows the error.
type Part struct {
	// Run is called while the add-on is on. It returns when ctx ends, which for a
	// cluster part includes the loss of the election. The process restarts for any
	// change of its settings, so Run leaves in place what should outlast that.
	Run func(ctx context.Context, env *Env) error
	// Remove is called in its place while the add-on is off, at every start. So
	// there may be nothing to remove. A node's has only the kubelet's own rights.
	Remove func(ctx context.Context, env *Env) error
}

// Env is what a part works with.
type Env struct {
	handover.Settings
	Client kubernetes.Interface
	// Informers is shared by all node parts, or by all cluster parts. It keeps no
	// managed fields. Start it only through Sync.
	Informers informers.SharedInformerFactory
	// Notify replaces the part's sentences in osctl status. They never keep the
	// node from being ready, and go when the part returns.
	Notify func(notices ...string)
	// Stop ends the informers, which outlive any one call of a part.
	Stop <-chan struct{}
}

// Sync starts the informers that were asked for so far, and waits for those named.
func (e *Env) Sync(ctx context.Context, needed ...cache.SharedIndexInformer) error {
	e.Informers.Start(e.Stop)
	for _, informer := range needed {
		if !cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
			return fmt.Errorf("reading from the apiserver: %w", context.Cause(ctx))
		}
	}
	return nil
}
