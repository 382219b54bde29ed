package restore

import (
	"context"
	"errors"
	"io"

	"github.com/keelson-os/keelson/internal/chunks"
	"github.com/keelson-os/keelson/internal/osctl/apply"
	"github.com/keelson-os/keelson/internal/osctl/backups"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	recoveryv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/recovery/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

// seed is the data of a new epoch, and the node that starts from it.
type seed struct {
	node      string
	dataEpoch uint64
	// backup is nil if the node has the data itself.
	backup *backups.Backup
}

// enter applies the file and seeds at the same time: the node takes its seed only
// with the new config, and no node is ready before it has.
func (r *run) enter(ctx context.Context, target apply.Restore, s seed) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	errSeeding := errors.New("the seeding failed")
	seeded := make(chan error, 1)
	go func() {
		waiting := func(why string) { r.Progress.Step("restore", "waiting for "+s.node+": "+why) }
		err := r.router.Persist(ctx, s.node, waiting, func(c *client.Client) error { return s.send(ctx, c, target.Epoch) })
		if seeded <- reach.Named(s.node, err); err != nil {
			stop(errSeeding)
		} else {
			r.Progress.Step("restore", s.node+" has the data")
		}
	}()
	err := r.apply(ctx, &target)
	if err != nil {
		stop(nil)
	}
	// Whichever fails first stops the other, whose error then says nothing new.
	if errSeed := <-seeded; err == nil || errors.Is(err, errSeeding) {
		return errSeed
	}
	return err
}

func (s seed) send(ctx context.Context, c *client.Client, epoch uint64) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := recoveryv1.NewRecoveryServiceClient(c.Conn()).Seed(ctx)
	if err != nil {
		return err
	}
	first := &recoveryv1.SeedRequest{Epoch: epoch, DataEpoch: s.dataEpoch}
	if s.backup != nil {
		first.Sha256 = s.backup.SnapshotSum
	}
	if err = stream.Send(first); err == nil && s.backup != nil {
		err = s.backup.Snapshot(chunks.Writer(func(data []byte) error { return stream.Send(&recoveryv1.SeedRequest{Data: data}) }))
	}
	// A node that has answered takes no more, and its answer says why.
	if err == nil || errors.Is(err, io.EOF) {
		_, err = stream.CloseAndRecv()
	}
	return err
}
