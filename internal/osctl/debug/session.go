package debug

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/keelson-os/keelson/internal/chunks"
	containersv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/containers/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

// Session is what to run, and where its input and output are.
type Session struct {
	// Image is a reference, or the name of Archive.
	Image       string
	Archive     io.Reader
	ArchiveSize int64
	Command     []string
	// Terminal asks for one on the node. Stdin need not be one.
	Terminal bool
	// Stdin may be nil.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Progress       func(step string)
}

// call is a session under way.
type call struct {
	Session
	stream containersv1.ContainerService_DebugClient
	screen *screen
	// started is closed once the container runs.
	started chan struct{}
	sending sync.Mutex
}

// Run returns the command's exit code, with the terminal as it was.
func (s Session) Run(ctx context.Context, c *client.Client) (int, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stream, err := containersv1.NewContainerServiceClient(c.Conn()).Debug(ctx)
	if err != nil {
		return 0, err
	}
	d := &call{Session: s, stream: stream, screen: &screen{in: s.Stdin, out: s.Stdout}, started: make(chan struct{})}
	defer d.screen.restore()
	go func() {
		// A Send that fails gives io.EOF, and leaves the reason to Recv.
		if err := d.talk(ctx); err != nil && !errors.Is(err, io.EOF) {
			cancel(err)
		}
	}()
	code, err := d.listen()
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return code, err
}

func (d *call) send(request *containersv1.DebugRequest) error {
	d.sending.Lock()
	defer d.sending.Unlock()
	return d.stream.Send(request)
}

func (d *call) talk(ctx context.Context) error {
	start := &containersv1.DebugStart{Image: d.Image, Archive: d.Archive != nil, Command: d.Command}
	if d.Terminal {
		start.Terminal, start.Term = d.screen.size(), os.Getenv("TERM")
	}
	err := d.send(&containersv1.DebugRequest{Step: &containersv1.DebugRequest_Start{Start: start}})
	if err == nil && d.Archive != nil {
		err = d.sendArchive()
	}
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return nil
	case <-d.started:
	}
	if d.Terminal {
		go d.screen.watch(ctx, func(size *containersv1.TerminalSize) error {
			return d.send(&containersv1.DebugRequest{Step: &containersv1.DebugRequest_Resize{Resize: size}})
		})
	}
	return pour(d.Stdin, "the standard input", func(data []byte) error {
		return d.send(&containersv1.DebugRequest{Step: &containersv1.DebugRequest_Stdin{Stdin: data}})
	})
}

func (d *call) sendArchive() error {
	var sent int64
	return pour(d.Archive, "the image", func(data []byte) error {
		// A small image is there before anyone could read about it.
		if sent += int64(len(data)); d.ArchiveSize > 16<<20 && sent < d.ArchiveSize {
			d.Progress(fmt.Sprintf("sending %d MiB: %d%%", d.ArchiveSize>>20, 4*sent/d.ArchiveSize*25))
		}
		return d.send(&containersv1.DebugRequest{Step: &containersv1.DebugRequest_Archive{Archive: data}})
	})
}

// pour sends source in pieces, and then the empty one that ends it.
func pour(source io.Reader, what string, send func([]byte) error) error {
	for buffer := make([]byte, chunks.Size); source != nil; {
		n, err := source.Read(buffer)
		if n > 0 {
			// gRPC may still hold a message after Send returns.
			if err := send(slices.Clone(buffer[:n])); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return fmt.Errorf("cannot read %s: %w", what, err)
		}
	}
	return send([]byte{})
}

func (d *call) listen() (int, error) {
	begin := sync.OnceValue(func() (err error) {
		defer close(d.started)
		if d.Terminal {
			err = d.screen.takeOver()
		}
		return err
	})
	for {
		response, err := d.stream.Recv()
		switch event := response.GetEvent().(type) {
		case *containersv1.DebugResponse_Progress:
			d.Progress(event.Progress)
		case *containersv1.DebugResponse_Started:
			err = begin()
		case *containersv1.DebugResponse_Stdout:
			err = d.screen.write(event.Stdout)
		case *containersv1.DebugResponse_Stderr:
			_, err = d.Stderr.Write(event.Stderr)
		case *containersv1.DebugResponse_ExitCode:
			return int(min(event.ExitCode, 255)), nil
		}
		if errors.Is(err, io.EOF) {
			return 0, errors.New("the node ended the session without an exit code")
		} else if err != nil {
			return 0, err
		}
	}
}
