package storage

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson-os/keelson/internal/addon"
)

// mostNotices keeps a lost disk with many volumes from filling osctl status.
const mostNotices = 3

// keeper is the node part. Creation, deletion and reporting each have a loop, so
// that a large folder holds up no new volume.
type keeper struct {
	env           *addon.Env
	folders       folders
	volumes, node cache.SharedIndexInformer
	// creating is held through a pass, so that none brings back a folder that is being deleted.
	creating sync.Mutex

	mu      sync.Mutex
	deleted []types.UID
	notices map[string][]string
}

func runNode(ctx context.Context, env *addon.Env, f folders) error {
	k := &keeper{
		env: env, folders: f, notices: map[string][]string{},
		volumes: coreinformers.NewFilteredPersistentVolumeInformer(env.Client, 0, nil, func(o *metav1.ListOptions) { o.LabelSelector = nodeLabel + "=" + env.Node }),
		node:    coreinformers.NewFilteredNodeInformer(env.Client, 0, nil, func(o *metav1.ListOptions) { o.FieldSelector = "metadata.name=" + env.Node }),
	}
	loops, ctx := errgroup.WithContext(ctx)
	go k.volumes.RunWithContext(ctx)
	go k.node.RunWithContext(ctx)
	loops.Go(func() error { return follow(ctx, k.create, k.volumes) })
	loops.Go(func() error { return follow(ctx, func() bool { return k.delete(ctx) }, k.volumes) })
	loops.Go(func() error { return follow(ctx, func() bool { return k.report(ctx) }, k.volumes, k.node) })
	return loops.Wait()
}

func (k *keeper) list() []*corev1.PersistentVolume {
	var volumes []*corev1.PersistentVolume
	for _, item := range k.volumes.GetStore().List() {
		if volume, ok := item.(*corev1.PersistentVolume); ok {
			volumes = append(volumes, volume)
		}
	}
	return volumes
}

func (k *keeper) create() bool {
	k.creating.Lock()
	defer k.creating.Unlock()
	var notices []string
	for _, volume := range k.list() {
		if volume.Status.Phase == corev1.VolumeReleased {
			continue
		}
		if err := k.folders.create(volume); err != nil {
			notices = append(notices, fmt.Sprintf("The volume %s cannot be used: %v", volume.Name, err))
		}
	}
	return k.notify("create", notices)
}

func (k *keeper) delete(ctx context.Context) bool {
	k.creating.Lock()
	volumes := slices.DeleteFunc(k.list(), func(volume *corev1.PersistentVolume) bool { return !due(volume) })
	k.creating.Unlock()
	k.mu.Lock()
	k.deleted = slices.DeleteFunc(k.deleted, func(uid types.UID) bool {
		return !slices.ContainsFunc(volumes, func(volume *corev1.PersistentVolume) bool { return volume.UID == uid })
	})
	done := slices.Clone(k.deleted)
	k.mu.Unlock()

	var notices []string
	for _, volume := range volumes {
		if slices.Contains(done, volume.UID) {
			continue
		}
		if err := k.deleteIfDue(ctx, volume); err != nil {
			notices = append(notices, fmt.Sprintf("The volume %s cannot be deleted: %v", volume.Name, err))
		}
	}
	reported := k.report(ctx)
	return k.notify("delete", notices) && reported
}

// deleteIfDue asks the apiserver first. The cache may be from before someone chose to keep the volume.
func (k *keeper) deleteIfDue(ctx context.Context, volume *corev1.PersistentVolume) error {
	now, err := k.env.Client.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + volume.Name})
	if err != nil || !slices.ContainsFunc(now.Items, func(v corev1.PersistentVolume) bool { return v.UID == volume.UID && due(&v) }) {
		return err
	}
	if err := k.folders.delete(volume); err != nil {
		return err
	}
	slog.Info("deleted a volume's folder", "volume", volume.Name)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.deleted = append(k.deleted, volume.UID)
	return nil
}

func (k *keeper) report(ctx context.Context) bool {
	item, _, _ := k.node.GetStore().GetByKey(k.env.Node)
	node, registered := item.(*corev1.Node)
	if !registered {
		return true
	}
	k.mu.Lock()
	text, err := json.Marshal(report{Version: reportVersion, Deleted: k.deleted})
	k.mu.Unlock()
	if err = errors.Join(err, mark(ctx, k.env, node, string(text), k.env.Volumes)); err != nil {
		slog.Info("cannot report on local volumes", "error", err)
	}
	return err == nil
}

// notify replaces one loop's notices, and reports whether it has none.
func (k *keeper) notify(loop string, notices []string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.notices[loop] = notices
	all := slices.Concat(slices.Collect(maps.Values(k.notices))...)
	slices.Sort(all)
	if len(all) > mostNotices {
		all = append(all[:mostNotices], fmt.Sprintf("So it is with %d more volumes", len(all)-mostNotices))
	}
	k.env.Notify(all...)
	return len(notices) == 0
}

// mark gives the Node this report, or none if it is empty, and the labels of just these disks.
func mark(ctx context.Context, env *addon.Env, node *corev1.Node, report string, disks []string) error {
	// In a merge patch, nil deletes.
	labels, annotations := map[string]*string{}, map[string]*string{}
	for key := range node.Labels {
		if disk, ours := strings.CutPrefix(key, diskLabelPrefix); ours && !slices.Contains(disks, disk) {
			labels[key] = nil
		}
	}
	for _, disk := range disks {
		if !hasDisk(node, disk) {
			labels[diskLabelPrefix+disk] = new("true")
		}
	}
	if node.Annotations[reportAnnotation] != report {
		annotations[reportAnnotation] = nil
		if report != "" {
			annotations[reportAnnotation] = &report
		}
	}
	if len(labels)+len(annotations) == 0 {
		return nil
	}
	patch, err := json.Marshal(map[string]map[string]map[string]*string{"metadata": {"labels": labels, "annotations": annotations}})
	if err == nil {
		_, err = env.Client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	return err
}

func hasDisk(node *corev1.Node, disk string) bool { return node.Labels[diskLabelPrefix+disk] == "true" }

// removeNode leaves the folders.
func removeNode(ctx context.Context, env *addon.Env) error {
	node, err := env.Client.CoreV1().Nodes().Get(ctx, env.Node, metav1.GetOptions{})
	if err == nil {
		err = mark(ctx, env, node, "", nil)
	}
	return ignoreNotFound(err)
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
