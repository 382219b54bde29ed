package rollout

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/resources"
	rolloutv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/rollout/v1"
)

const (
	// snapshotDir is not on etcd's own partition, which snapshots must not fill.
	snapshotDir = layout.DataDir + "/lib/keelson/snapshots"
	// snapshotName starts with a serial number, since the clock may be wrong.
	snapshotName  = "etcd-%06d-%s.db"
	keptSnapshots = 3
)

// Snapshot implements rolloutv1.RolloutServiceServer.
func (s *Server) Snapshot(ctx context.Context, _ *rolloutv1.SnapshotRequest) (*rolloutv1.SnapshotResponse, error) {
	if err := s.serving(); err != nil {
		return nil, err
	}
	if _, err := resources.Volume.NeedID(s.Graph, layout.PartitionData); err != nil {
		return nil, elsewhere(err)
	}
	s.snapshotting.Lock()
	defer s.snapshotting.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := s.Etcd.Snapshot(ctx)
	if err != nil {
		return nil, elsewhere(err)
	}
	defer func() { _ = stream.Close() }() // It was only read.
	path, size, err := keepSnapshot(snapshotDir, stream, time.Now())
	if err != nil {
		return nil, status.Errorf(codes.FailedPrecondition, "cannot keep a snapshot of etcd: %v; make room on the DATA partition if it is full, and run the command again", err)
	}
	slog.Info("took a snapshot of etcd", "path", path, "bytes", size)
	return &rolloutv1.SnapshotResponse{Path: path, Size: size}, nil
}

// keepSnapshot drops old snapshots only once the new one is safe on the disk.
func keepSnapshot(dir string, stream io.Reader, now time.Time) (path string, size int64, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", 0, err
	}
	part := filepath.Join(dir, "incomplete")
	if size, err = writeSnapshot(part, stream); err != nil {
		return "", 0, errors.Join(err, os.RemoveAll(part))
	}
	old, err := filepath.Glob(filepath.Join(dir, "etcd-[0-9]*.db"))
	if err != nil {
		return "", 0, err
	}
	serial := 0
	if len(old) > 0 {
		if _, err := fmt.Sscanf(filepath.Base(old[len(old)-1]), "etcd-%d", &serial); err != nil {
			return "", 0, err
		}
	}
	path = filepath.Join(dir, fmt.Sprintf(snapshotName, serial+1, now.UTC().Format("20060102T150405Z")))
	if err := os.Rename(part, path); err != nil {
		return "", 0, err
	}
	folder, err := os.Open(dir)
	if err == nil {
		err = errors.Join(folder.Sync(), folder.Close())
	}
	for ; err == nil && len(old) >= keptSnapshots; old = old[1:] {
		err = os.Remove(old[0])
	}
	return path, size, err
}

// writeSnapshot reads the file back, and compares it with the hash at its end.
func writeSnapshot(path string, stream io.Reader) (size int64, err error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if size, err = io.Copy(file, stream); err != nil {
		return 0, err
	}
	if err := file.Sync(); err != nil {
		return 0, err
	}
	if size <= sha256.Size {
		return 0, errors.New("etcd sent no data")
	}
	hash, want := sha256.New(), make([]byte, sha256.Size)
	_, hashErr := io.Copy(hash, io.NewSectionReader(file, 0, size-sha256.Size))
	_, wantErr := file.ReadAt(want, size-sha256.Size)
	if err = errors.Join(hashErr, wantErr); err == nil && !bytes.Equal(hash.Sum(nil), want) {
		err = errors.New("it does not match its hash")
	}
	return size, err
}
