package examine

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/durationpb"
)

const (
	// One sync within quickSync shows that the disk can keep up with etcd.
	quickSync = 10 * time.Millisecond
	mostSyncs = 8
)

// syncTimer times writes like those to etcd's log. Callers share a run, so that
// a disk that hangs holds one thread however often it is asked.
type syncTimer struct {
	runs singleflight.Group
	// quickest is that of the present run, or zero.
	quickest atomic.Int64
}

// measure goes by the quickest write, since any one may queue behind another program's.
func (t *syncTimer) measure(ctx context.Context, dir string, patience time.Duration) *durationpb.Duration {
	select {
	case result := <-t.runs.DoChan(dir, func() (any, error) { return t.run(dir) }):
		if result.Err != nil {
			return nil
		}
		return durationpb.New(result.Val.(time.Duration))
	case <-ctx.Done():
	}
	if quickest := t.quickest.Load(); quickest > 0 {
		return durationpb.New(time.Duration(quickest))
	}
	return durationpb.New(patience)
}

func (t *syncTimer) run(dir string) (quickest time.Duration, err error) {
	defer t.quickest.Store(0)
	// A file without a name is gone after a power cut too.
	fd, err := unix.Open(dir, unix.O_TMPFILE|unix.O_WRONLY|unix.O_DSYNC|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Close(fd) }()
	block := make([]byte, 4096)
	for i := 0; i < mostSyncs && (i == 0 || quickest > quickSync); i++ {
		began := time.Now()
		if _, err := unix.Pwrite(fd, block, 0); err != nil {
			return 0, err
		}
		if took := time.Since(began); i == 0 || took < quickest {
			quickest = took
			t.quickest.Store(int64(took))
		}
	}
	return quickest, nil
}
