package slot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/artifact/oci"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	upgradev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/upgrade/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

const (
	chunkSize = 256 << 10
	// stagePatience is how long a transfer may get no further. It spans a reboot.
	stagePatience = 5 * time.Minute
	// offerTimeout bounds a check that reads nothing but the statement.
	offerTimeout = time.Minute
)

// Passing reports whether the same call may succeed a moment later.
func Passing(err error) bool {
	return errors.Is(err, client.ErrUnreachable) || reach.Lost(err) || status.Code(err) == codes.Unavailable || status.Code(err) == codes.Aborted
}

// Slots asks what a node runs. A release without upgrades answers as unsupported.
func Slots(ctx context.Context, c *client.Client) (*upgradev1.SlotsResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, reach.QueryTimeout)
	defer cancel()
	slots, err := upgradev1.NewUpgradeServiceClient(c.Conn()).Slots(ctx, &upgradev1.SlotsRequest{})
	if status.Code(err) == codes.Unimplemented {
		return &upgradev1.SlotsResponse{Unsupported: "its release has no upgrades; install it anew"}, nil
	}
	return slots, err
}

// Check asks whether a node would take an image. Only a blank node heeds keys.
func Check(ctx context.Context, c *client.Client, info oci.Info, keys []string) error {
	ctx, cancel := context.WithTimeout(ctx, offerTimeout)
	defer cancel()
	_, _, err := offer(ctx, c, &upgradev1.Offer{Statement: info.Envelope, ImageKeys: keys, DryRun: true})
	return err
}

func offer(ctx context.Context, c *client.Client, o *upgradev1.Offer) (upgradev1.UpgradeService_StageClient, *upgradev1.StageResponse, error) {
	stream, err := upgradev1.NewUpgradeServiceClient(c.Conn()).Stage(ctx)
	if err != nil {
		return nil, nil, err
	}
	// After io.EOF, Recv tells why.
	if err := stream.Send(&upgradev1.StageRequest{Offer: o}); err != nil && !errors.Is(err, io.EOF) {
		return nil, nil, err
	}
	first, err := stream.Recv()
	return stream, first, err
}

// Transfer stages one image on one node.
type Transfer struct {
	Image *oci.Image
	// Keys stand in for trust.imageKeys on a blank node.
	Keys []string
	Dial func(context.Context) (*client.Client, error)
	Step func(string)

	// held is the most that the node has said it holds, and moved is when it did.
	held  uint64
	moved time.Time
}

// Run goes on from what the node holds, as often as the connection breaks.
func (t *Transfer) Run(ctx context.Context) error {
	for t.moved = time.Now(); ; {
		c, err := t.Dial(ctx)
		if err == nil {
			err = t.attempt(ctx, c)
			reach.Close(c)
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if !Passing(err) || time.Since(t.moved) > stagePatience {
			return err
		}
		t.Step("waiting to go on with the transfer: " + client.Message(err))
		reach.Sleep(ctx, time.Second)
	}
}

func (t *Transfer) attempt(ctx context.Context, c *client.Client) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stream, reply, err := offer(ctx, c, &upgradev1.Offer{Statement: t.Image.Envelope, ImageKeys: t.Keys})
	if err != nil || reply.GetDone() {
		return err
	}
	sent := make(chan error, 1)
	go func(offset int64) {
		err := t.send(stream, offset)
		if sent <- err; err != nil {
			cancel(err)
		}
	}(int64(reply.GetOffset()))
	for err == nil && !reply.GetDone() {
		if reply.GetOffset() > t.held {
			t.held, t.moved = reply.GetOffset(), time.Now()
		}
		reply, err = stream.Recv()
	}
	cancel(nil)
	if sendErr := <-sent; sendErr != nil {
		return fmt.Errorf("cannot read the image: %w", sendErr)
	}
	if errors.Is(err, io.EOF) {
		return errors.New("the node ended the transfer early; see: osctl logs machined")
	}
	return err
}

// send returns only the faults of the image. Those of the stream come from Recv.
func (t *Transfer) send(stream upgradev1.UpgradeService_StageClient, offset int64) error {
	data, err := t.Image.Data(offset)
	if err != nil {
		return err
	}
	defer func() { _ = data.Close() }() // It was only read.
	for size, progress := t.Image.Size(), Tenths("staging "+t.Image.Statement.Release.Version, t.Step); offset < size; {
		progress(offset, size)
		// gRPC may still hold a message after Send returns.
		chunk := make([]byte, min(chunkSize, size-offset))
		if _, err := io.ReadFull(data, chunk); err != nil {
			return err
		}
		if sent := stream.Send(&upgradev1.StageRequest{Data: chunk}) == nil; !sent {
			return nil
		}
		offset += int64(len(chunk))
	}
	t.Step("reading the image back")
	return stream.CloseSend()
}
