package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
)

const (
	// checkEvery is how often a full, failing or larger disk is looked for.
	checkEvery = 10 * time.Second
	// A try may be a whole e2fsck, so they grow rare.
	firstRetry = time.Second
	lastRetry  = 10 * time.Minute
	// minFree is the least that counts as not full.
	minFree = 2 * mib

	privateFlags = unix.MS_NOATIME | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
)

type volume struct {
	name, path string
	flags      uintptr
}

// volumes begins with META, which says whether the others are to be wiped.
var volumes = []volume{
	{layout.PartitionMeta, layout.MetaDir, privateFlags},
	{layout.PartitionState, layout.StateDir, privateFlags},
	{layout.PartitionEtcd, layout.EtcdDir, privateFlags},
	{layout.PartitionData, layout.DataDir, unix.MS_NOATIME},
}

// backend is where the volumes lie. Every method can be called again at any point.
type backend interface {
	// survey makes room for the volumes, and reports whether their sizes may have changed.
	survey() (changed bool, err error)
	provide(context.Context, volume) (resources.VolumeStatus, error)
	wipe(context.Context, volume) error
	release(volume) error
}

// Controllers publish resources.Volume and resources.Locked.
func Controllers(p platform.Platform) []graph.Controller {
	d := &disks{backend: directories{}, volumes: volumes, bootID: p.BootID}
	if p.FromMedium {
		d.backend = memory{}
	} else if p.Hardware {
		d.backend = &bootDisk{}
		return []graph.Controller{d.controller(), lockController()}
	}
	return []graph.Controller{d.controller()}
}

// disks runs one job at a time beside the controller, since a repair can take
// minutes, and the node has to say meanwhile what it waits for.
type disks struct {
	backend backend
	volumes []volume
	bootID  string

	slots []slot
	job   *job
}

// slot is how far one volume has got.
type slot struct {
	// ready is false again when the disk has grown. The Volume stays meanwhile.
	ready   bool
	err     error
	retry   time.Duration
	nextTry time.Time
}

type job struct {
	index  int
	done   chan struct{}
	status resources.VolumeStatus
	err    error
}

func (d *disks) controller() graph.Controller {
	d.slots = make([]slot, len(d.volumes))
	return graph.Controller{
		Name:        "disks",
		Outputs:     graph.Kinds{resources.Volume, resources.Locked},
		Reconcile:   d.reconcile,
		Stop:        d.stop,
		StopTimeout: time.Minute,
		Outlasts:    []string{"logs", "clock"},
	}
}

func (d *disks) reconcile(ctx context.Context, tx *graph.Tx) error {
	tx.After(checkEvery)
	if d.collect(tx); d.job == nil {
		changed, err := d.backend.survey()
		if err != nil {
			return err
		}
		if changed {
			clear(d.slots)
		}
		d.launch(ctx, tx)
	}
	var waits []error
	for i, v := range d.volumes {
		status, err := resources.Volume.NeedID(tx, v.name)
		if d.slots[i].err != nil {
			err = d.slots[i].err
		} else if err == nil {
			err = check(v, status)
		}
		waits = append(waits, err)
	}
	if errors.As(errors.Join(waits...), new(lockedError)) {
		if l, _ := lockFile.Load(); l != nil {
			resources.Locked.Set(tx, l.LockStatus)
		}
	}
	return errors.Join(waits...)
}

// collect takes the result of a job that has ended.
func (d *disks) collect(tx *graph.Tx) {
	if d.job == nil {
		return
	}
	select {
	case <-d.job.done:
	default:
		return
	}
	j, s := d.job, &d.slots[d.job.index]
	name := d.volumes[j.index].name
	if d.job = nil; j.err == nil {
		*s = slot{ready: true}
		resources.Volume.SetID(tx, name, j.status)
		return
	}
	s.retry = min(max(4*s.retry, firstRetry), lastRetry)
	s.err, s.nextTry = j.err, time.Now().Add(s.retry)
	if _, explained := errors.AsType[*wait.Error](j.err); !explained {
		s.err = wait.For("the %s partition: %v", name, j.err)
	}
}

func (d *disks) launch(ctx context.Context, tx *graph.Tx) {
	for i, s := range d.slots {
		if s.ready {
			continue
		}
		if left := time.Until(s.nextTry); left > 0 {
			tx.After(left)
			continue
		}
		j := &job{index: i, done: make(chan struct{})}
		d.job = j
		go func() {
			j.status, j.err = d.provide(ctx, d.volumes[i])
			close(j.done)
			tx.Wake()
		}()
		return
	}
}

func (d *disks) provide(ctx context.Context, v volume) (resources.VolumeStatus, error) {
	if v.name != layout.PartitionMeta {
		if err := d.reset(ctx); err != nil {
			return resources.VolumeStatus{}, fmt.Errorf("resetting: %w", err)
		}
	}
	status, err := d.backend.provide(ctx, v)
	if err == nil && v.name == layout.PartitionData {
		err = furnish(v.path)
	}
	return status, err
}

// reset carries out a reset that an earlier boot asked for. The request goes
// last, so a reset that is cut short starts over.
func (d *disks) reset(ctx context.Context) error {
	request := filepath.Join(d.volumes[0].path, filepath.Base(layout.ResetFile))
	asked, err := os.ReadFile(request)
	if errors.Is(err, fs.ErrNotExist) || err == nil && strings.TrimSpace(string(asked)) == d.bootID {
		return nil
	} else if err != nil {
		return err
	}
	slog.Warn("wiping the node, as a reset was asked for")
	for _, v := range d.volumes[1:] {
		if err := d.backend.wipe(ctx, v); err != nil {
			return err
		}
	}
	if err := os.Remove(request); err != nil {
		return err
	}
	return atomicfile.SyncDir(filepath.Dir(request))
}

// check says what is wrong with a volume that is mounted. It stays in use: the
// kubelet is what frees space, and reading may well work.
func check(v volume, status resources.VolumeStatus) error {
	if status.Device != "" {
		count, err := os.ReadFile(filepath.Join("/sys/fs/ext4", filepath.Base(status.Device), "errors_count"))
		if err == nil && strings.TrimSpace(string(count)) != "0" {
			return wait.For("a reboot, to repair the %s partition: the kernel has found it damaged", v.name)
		}
	}
	var stat unix.Statfs_t
	if err := unix.Statfs(v.path, &stat); err != nil {
		return wait.For("the %s partition: %v", v.name, err)
	}
	if stat.Bavail*uint64(stat.Bsize) < minFree || stat.Files > 0 && stat.Ffree == 0 {
		return wait.For("free space on the %s partition, which is full", v.name)
	}
	return nil
}

func (d *disks) stop(_ context.Context, tx *graph.Tx) error {
	if d.collect(tx); d.job != nil {
		return wait.For("work on the %s partition to end", d.volumes[d.job.index].name)
	}
	for _, v := range slices.Backward(d.volumes) {
		resources.Volume.DeleteID(tx, v.name)
		// Waiting would not help: init tries again once it has killed what is left.
		if err := d.backend.release(v); err != nil {
			slog.Warn("partition is still in use", "partition", v.name, "error", err)
		}
	}
	return nil
}
