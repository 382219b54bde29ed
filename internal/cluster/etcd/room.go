package etcd

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/layout"
)

const (
	// asideDir takes the data of earlier members that would crowd the ETCD partition.
	asideDir = layout.DataDir + "/lib/keelson/etcd-aside"

	defaultQuota = 2 << 30
	// logRoom is what etcd's log files take at most.
	logRoom = 448 << 20
)

// quotaFor leaves room on a partition for the second copy that defragmenting makes.
// With a higher quota the disk would be full before etcd raised its alarm.
func quotaFor(partition uint64) uint64 {
	if partition <= logRoom {
		return defaultQuota
	}
	return min(defaultQuota, (partition-logRoom)/2>>20<<20)
}

// MakeRoom is for a node that is about to get a new member, and runs none. If the
// data of earlier ones takes over a tenth of the ETCD partition, it moves to DATA.
func MakeRoom() error {
	var partition unix.Statfs_t
	if err := unix.Statfs(layout.EtcdDir, &partition); err != nil {
		return err
	}
	return moveAside(layout.EtcdDir, asideDir, int64(partition.Blocks)*partition.Bsize/10)
}

func moveAside(from, to string, allowed int64) error {
	members, err := filepath.Glob(filepath.Join(from, "*", "member"))
	for _, member := range members {
		allowed -= treeSize(member)
	}
	if err != nil || allowed >= 0 {
		return err
	}
	for _, member := range members {
		source := filepath.Dir(member)
		target := filepath.Join(to, filepath.Base(source))
		if err := copyWhole(source, target); err != nil {
			return err
		}
		if err := os.RemoveAll(source); err != nil {
			return err
		}
		slog.Info("moved an earlier member's data", "to", target)
	}
	return nil
}

// copyWhole gives target its name only once it is all on the disk. If it has the
// name already, an earlier run was cut off while it removed the source.
func copyWhole(source, target string) error {
	if _, err := os.Stat(target); err == nil {
		return nil
	}
	draft := target + ".incomplete"
	err := errors.Join(os.RemoveAll(draft), os.MkdirAll(draft, 0o700))
	if err == nil {
		err = os.CopyFS(draft, os.DirFS(source))
	}
	if err == nil {
		err = filepath.WalkDir(draft, func(path string, _ fs.DirEntry, err error) error { return errors.Join(err, atomicfile.SyncDir(path)) })
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(draft))
	}
	return errors.Join(os.Rename(draft, target), atomicfile.SyncDir(filepath.Dir(target)))
}

// treeSize counts what it can read.
func treeSize(root string) (size int64) {
	_ = filepath.Walk(root, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			size += info.Size()
		}
		return nil
	})
	return size
}
