package storage

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	"pgregory.net/rapid"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v13/controller"

	"github.com/keelson-os/keelson/internal/addon"
	"github.com/keelson-os/keelson/internal/addon/handover"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for start := time.Now(); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// tempFolders take the paths, below extra, that count as mount points.
func tempFolders(t *testing.T, mounted ...string) folders {
	f := folders{own: t.TempDir(), extra: t.TempDir()}
	f.mounts = func(dir string) (below []string, _ error) {
		for _, name := range mounted {
			if point := filepath.Join(f.extra, name); strings.HasPrefix(point+"/", dir+"/") {
				below = append(below, point)
			}
		}
		return below, nil
	}
	must(t, os.Mkdir(f.base("data"), 0o755))
	return f
}

func nthName(n int) string { return fmt.Sprintf("pvc-%036d", n) }

func localVolume(f folders, disk string, n int) *corev1.PersistentVolume {
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: nthName(n), UID: types.UID(fmt.Sprint(n)), Labels: map[string]string{nodeLabel: "w1"}},
		Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
			PersistentVolumeSource:        corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: f.path(disk, nthName(n))}},
		},
	}
}

func TestOnlyOurOwnPathsAreTaken(t *testing.T) {
	name := nthName(1)
	part := rapid.SampledFrom([]string{"", ".", "..", "data", parent, name, nthName(2)})
	rapid.Check(t, func(t *rapid.T) {
		volume := localVolume(nodeFolders, "", 1)
		path := rapid.SampledFrom([]string{"", "/var/lib", "/var/mnt", "/var/mnt/data", "/var/lib/" + parent}).Draw(t, "start") + "/" +
			strings.Join(rapid.SliceOfN(part, 0, 3).Draw(t, "rest"), "/")
		volume.Spec.Local.Path = path
		disk, _, _ := strings.Cut(strings.TrimPrefix(path, "/var/mnt/"), "/")
		ours := path == "/var/lib/local-volumes/"+name || strings.Trim(disk, ".") != "" && path == "/var/mnt/"+disk+"/local-volumes/"+name
		if _, err := nodeFolders.diskOf(volume); (err == nil) != ours {
			t.Errorf("%s: %v", path, err)
		}
	})
}

func TestDeletionStaysInTheFolder(t *testing.T) {
	f := tempFolders(t, "data", "data/"+parent+"/"+nthName(2)+"/nfs")
	outside := t.TempDir()
	kept := filepath.Join(outside, nthName(1))
	must(t, os.Mkdir(kept, 0o700))

	linked := localVolume(f, "data", 1)
	must(t, f.create(linked))
	must(t, os.Symlink(outside, linked.Spec.Local.Path+"/link"))
	if must(t, f.delete(linked)); exists(linked.Spec.Local.Path) || !exists(kept) {
		t.Error("want the folder gone, and not what it linked to")
	}

	mounted := localVolume(f, "data", 2)
	must(t, f.create(mounted))
	if err := f.delete(mounted); err == nil || !exists(mounted.Spec.Local.Path) {
		t.Errorf("a folder with a mount in it was deleted: %v", err)
	}

	must(t, os.Symlink(outside, filepath.Join(f.own, parent)))
	if err := f.delete(localVolume(f, "", 1)); err == nil || !exists(kept) {
		t.Errorf("deletion followed a link off the disk: %v", err)
	}
}

func TestTheNodeKeepsItsFolders(t *testing.T) {
	ctx, f := t.Context(), tempFolders(t)
	bound, released, retained, stranded := localVolume(f, "", 1), localVolume(f, "", 2), localVolume(f, "", 3), localVolume(f, "data", 4)
	orphan, foreign := localVolume(f, "", 5), localVolume(f, "", 6)
	foreign.Labels[nodeLabel] = "w2"
	for _, volume := range []*corev1.PersistentVolume{released, retained, orphan} {
		must(t, f.create(volume))
	}
	for _, volume := range []*corev1.PersistentVolume{released, retained, stranded} {
		volume.Status.Phase = corev1.VolumeReleased
	}
	retained.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	client := fake.NewClientset(bound, released, retained, stranded, foreign,
		&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "w1", Labels: map[string]string{diskLabelPrefix + "old": "true", "zone": "a"}}})
	var mu sync.Mutex
	var notices []string
	env := &addon.Env{Settings: handover.Settings{Node: "w1", Volumes: []string{"data"}}, Client: client, Notify: func(now ...string) {
		mu.Lock()
		defer mu.Unlock()
		notices = now
	}}
	running, stop := context.WithCancel(ctx)
	ended := make(chan error)
	go func() { ended <- runNode(running, env, f) }()

	cluster := provisioner{client.CoreV1().Nodes(), f}
	await(t, "the node's work", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return exists(bound.Spec.Local.Path) && cluster.Delete(ctx, released) == nil && len(notices) == 1 && strings.Contains(notices[0], "not mounted")
	})
	stop()
	must(t, <-ended)
	if info, err := os.Stat(bound.Spec.Local.Path); err != nil || info.Mode().Perm() != 0o777 {
		t.Errorf("the new folder is %v, %v", info, err)
	}
	for volume, want := range map[*corev1.PersistentVolume]bool{released: false, retained: true, orphan: true, foreign: false} {
		if exists(volume.Spec.Local.Path) != want {
			t.Errorf("want the folder of %s to exist: %t", volume.Name, want)
		}
	}
	if cluster.Delete(ctx, stranded) == nil || cluster.Delete(ctx, foreign) != nil {
		t.Error("want a volume held while its disk is away, and let go once its node is")
	}
	marks := func() string {
		node, err := client.CoreV1().Nodes().Get(ctx, "w1", metav1.GetOptions{})
		must(t, err)
		return fmt.Sprint(node.Labels, node.Annotations)
	}
	if got, want := marks(), `map[volume.keelson/data:true zone:a] map[storage.keelson/report:{"version":1,"deleted":["2"]}]`; got != want {
		t.Errorf("the Node has %s; want %s", got, want)
	}
	if must(t, removeNode(ctx, env)); marks() != "map[zone:a] map[]" || !exists(bound.Spec.Local.Path) {
		t.Errorf("want only the folders left after removal: %s", marks())
	}
}

func TestWhatCannotBeProvidedIsRefused(t *testing.T) {
	p := provisioner{folders: nodeFolders, nodes: fake.NewClientset(
		&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "old"}},
		&corev1.Node{ObjectMeta: metav1.ObjectMeta{
			Name: "w1", Labels: map[string]string{diskLabelPrefix + "data": "true"}, Annotations: map[string]string{reportAnnotation: `{"version":1}`},
		}},
	).CoreV1().Nodes()}
	type options = controller.ProvisionOptions
	for want, change := range map[string]func(*options){
		"/var/lib/local-volumes/pvc-1":      func(*options) {},
		"/var/mnt/data/local-volumes/pvc-1": func(o *options) { o.StorageClass = newClass("data") },
		"Reschedule w1 has no extra disk":   func(o *options) { o.StorageClass = newClass("fast") },
		"Reschedule old makes no local":     func(o *options) { o.SelectedNodeName = "old" },
		`Reschedule nodes "gone"`:           func(o *options) { o.SelectedNodeName = "gone" },
		"WaitForFirstConsumer":              func(o *options) { o.SelectedNodeName = "" },
		"give the name of an extra disk":    func(o *options) { o.StorageClass = newClass("../x") },
		"unknown parameter":                 func(o *options) { o.StorageClass.Parameters = map[string]string{"path": "/"} },
		"ask for ReadWriteOnce":             func(o *options) { o.PVC.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany} },
		"starts empty":                      func(o *options) { o.PVC.Spec.DataSource = new(corev1.TypedLocalObjectReference) },
		"with a selector":                   func(o *options) { o.PVC.Spec.Selector = new(metav1.LabelSelector) },
	} {
		o := options{StorageClass: newClass(""), PVName: "pvc-1", PVC: new(corev1.PersistentVolumeClaim), SelectedNodeName: "w1"}
		change(&o)
		volume, state, err := p.Provision(t.Context(), o)
		got := fmt.Sprint(state, " ", err)
		if err == nil {
			got = volume.Spec.Local.Path
		}
		if !strings.Contains(got, want) {
			t.Errorf("got %q; want %q", got, want)
		}
	}
}

func TestTheClassGivesWayToTheUser(t *testing.T) {
	ctx, api := t.Context(), fake.NewClientset().StorageV1().StorageClasses()
	expect := func(disk, isDefault string) *storagev1.StorageClass {
		t.Helper()
		list, err := api.List(ctx, metav1.ListOptions{})
		must(t, err)
		var all []*storagev1.StorageClass
		for class := range slices.Values(list.Items) {
			all = append(all, &class)
		}
		must(t, keepClass(ctx, api, all, disk))
		ours, err := api.Get(ctx, className, metav1.GetOptions{})
		if must(t, err); ours.Annotations[defaultAnnotation] != isDefault || ours.Parameters[diskParameter] != disk {
			t.Errorf("want it on %q and default %q: %v", disk, isDefault, ours)
		}
		return ours
	}
	expect("", "true")
	_, err := api.Create(ctx, &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "ceph", Annotations: map[string]string{defaultAnnotation: "true"}}}, metav1.CreateOptions{})
	must(t, err)
	expect("", "")
	must(t, api.Delete(ctx, "ceph", metav1.DeleteOptions{}))
	ours := expect("", "true")
	ours.Annotations[defaultAnnotation] = "false"
	_, err = api.Update(ctx, ours, metav1.UpdateOptions{})
	must(t, err)
	expect("", "false")
	expect("data", "false")
}
