package storage

import (
	"context"
	_ "embed" // The rules.
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson-os/keelson/internal/addon"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	provisionerName = "keelson/local"
	className       = "keelson-local"
	// diskParameter, in a class, names an extra disk.
	diskParameter = "volume"
	// nodeLabel, on a PersistentVolume, names the node that has its folder.
	nodeLabel = "storage.keelson/node"
	// diskLabelPrefix and an extra disk's name make a label of the nodes that have it.
	diskLabelPrefix = "volume.keelson/"
	// reportAnnotation holds a report.
	reportAnnotation = "storage.keelson/report"
	reportVersion    = 1

	firstRetry = 250 * time.Millisecond
	lastRetry  = 30 * time.Second
)

//go:embed rbac.yaml
var rbac string

// Addon is local storage.
var Addon = addon.Addon{
	Name:    "storage",
	On:      func(a config.Addons) bool { return a.Storage.On() },
	RBAC:    rbac,
	Node:    addon.Part{Run: func(ctx context.Context, env *addon.Env) error { return runNode(ctx, env, nodeFolders) }, Remove: removeNode},
	Cluster: addon.Part{Run: runCluster, Remove: removeCluster},
}

// report is what a node tells the cluster part. That there is one says that the node makes folders.
type report struct {
	Version int `json:"version"`
	// Deleted are the volumes that are due for deletion, and have no folder any more.
	Deleted []types.UID `json:"deleted,omitempty"`
}

func reportOf(node *corev1.Node) (r report, ok bool) {
	if json.Unmarshal([]byte(node.Annotations[reportAnnotation]), &r) != nil || r.Version != reportVersion {
		return report{}, false
	}
	return r, true
}

// due reports whether the volume's claim is gone, and its data is to go too.
func due(volume *corev1.PersistentVolume) bool {
	return volume.Status.Phase == corev1.VolumeReleased && volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
}

// follow calls pass once the informers have synced, after each change in them, and
// from time to time while it fails. It returns when ctx ends.
func follow(ctx context.Context, pass func() (ok bool), informers ...cache.SharedIndexInformer) error {
	changed := make(chan struct{}, 1)
	wake := func(any) {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	for _, informer := range informers {
		if _, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: wake, DeleteFunc: wake, UpdateFunc: func(_, now any) { wake(now) }}); err != nil {
			return err
		}
		if !cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
			return nil
		}
	}
	for pause := firstRetry; ; {
		var retry <-chan time.Time
		if pass() {
			pause = firstRetry
		} else {
			retry, pause = time.After(pause), min(2*pause, lastRetry)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case <-retry:
		}
	}
}
