package etcd

import (
	"context"
	"crypto/sha256"
	"io"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/keelson-os/keelson/internal/chunks"
)

// SizedSnapshot streams the database of the node's own member, followed by its
// SHA-256 hash, until ctx ends. clientv3's Snapshot does not tell the size.
func (c *Clients) SizedSnapshot(ctx context.Context, self string) (data io.Reader, size int64, err error) {
	client, err := c.member(self)
	if err != nil {
		return nil, 0, err
	}
	stream, err := etcdserverpb.NewMaintenanceClient(client.ActiveConnection()).Snapshot(ctx, &etcdserverpb.SnapshotRequest{})
	if err != nil {
		return nil, 0, err
	}
	first, err := stream.Recv()
	if err != nil {
		return nil, 0, err
	}
	return chunks.NewReader(first.Blob, func() ([]byte, error) {
		next, err := stream.Recv()
		return next.GetBlob(), err
	}), int64(first.RemainingBytes) + int64(len(first.Blob)) + sha256.Size, nil
}
