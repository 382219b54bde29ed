package containers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/pkg/cio"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/chunks"
	"github.com/keelson-os/keelson/internal/cluster/containerd"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/resources"
	containersv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/containers/v1"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// endOfFile is what a terminal takes for the end of its input.
const endOfFile = 0x04

// session is one call of Debug.
type session struct {
	id       string
	start    *containersv1.DebugStart
	config   *document.Config
	hardware bool

	stream containersv1.ContainerService_DebugServer
	// sending keeps the two outputs from sending at once.
	sending sync.Mutex
}

// Debug implements containersv1.ContainerServiceServer.
func (s *Server) Debug(stream containersv1.ContainerService_DebugServer) error {
	first, err := stream.Recv()
	if first.GetStart().GetImage() == "" {
		return status.Error(codes.InvalidArgument, "the first message must name an image")
	} else if err != nil {
		return err
	}
	// The controller may not have seen these settings yet.
	cfg, configured := resources.Config.Get(s.graph)
	if !configured || !cfg.Settings.Spec.Debug.Allowed() {
		return refusal(errForbidden)
	}
	ctx, id, err := s.sessions.start(stream.Context())
	if err != nil {
		return refusal(err)
	}
	d := &session{id: id, start: first.GetStart(), config: cfg, hardware: s.hardware, stream: stream}
	slog.Info("debug session opened", "id", id, "image", d.start.GetImage())
	code, err := s.serve(ctx, d)
	if err != nil {
		// The error may quote the command, and readers get this log.
		slog.Info("debug session cut short", "id", id)
		return refusal(err)
	}
	slog.Info("debug session closed", "id", id, "exit", code)
	d.send(&containersv1.DebugResponse{Event: &containersv1.DebugResponse_ExitCode{ExitCode: code}})
	return nil
}

// serve returns the container's exit code once all of the session is removed, or left to the controller.
func (s *Server) serve(ctx context.Context, d *session) (code uint32, err error) {
	var left error
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		if left == nil {
			left = removeFolders(d.id)
		}
		s.sessions.end(d.id, left == nil)
	}()
	_, mounted := resources.Volume.GetID(s.graph, layout.PartitionData)
	r, err := openRuntime(ctx, d.id, mounted && hasRoom(layout.DataDir), d.tell)
	if err != nil {
		return 0, err
	}
	defer r.close()
	defer func() { left = removeContainer(ctx, r.Client, d.id) }()
	if _, err := r.LeasesService().Create(ctx, leases.WithID(d.id)); err != nil {
		return 0, fmt.Errorf("containerd cannot store anything: %w", err)
	}
	container, err := d.create(leases.WithLease(ctx, d.id), r.Client)
	if err != nil {
		return 0, err
	}
	return d.run(ctx, container)
}

// send has no failure to report: a client that is gone ends the context.
func (d *session) send(response *containersv1.DebugResponse) {
	d.sending.Lock()
	defer d.sending.Unlock()
	_ = d.stream.Send(response)
}

func (d *session) tell(step string) {
	d.send(&containersv1.DebugResponse{Event: &containersv1.DebugResponse_Progress{Progress: step}})
}

func (d *session) image(ctx context.Context, c *client.Client) (client.Image, error) {
	if !d.start.GetArchive() {
		return findImage(ctx, c, d.config, d.start.GetImage(), d.tell)
	}
	return containerd.Borrow(ctx, c, chunks.NewReader(nil, func() ([]byte, error) {
		request, err := d.stream.Recv()
		if err == nil && len(request.GetArchive()) == 0 {
			return nil, io.EOF
		}
		return request.GetArchive(), err
	}))
}

func (d *session) create(ctx context.Context, c *client.Client) (client.Container, error) {
	image, err := d.image(ctx, c)
	if err != nil {
		return nil, err
	}
	described, err := image.Spec(ctx)
	if err != nil {
		return nil, fmt.Errorf("the image is damaged: %w", err)
	}
	opts, err := debugSpec(d.id, described.Config, d.start, d.hardware)
	if err != nil {
		return nil, err
	}
	container, err := c.NewContainer(ctx, d.id, client.WithNewSnapshot(d.id, image), client.WithNewSpec(opts...))
	if err != nil {
		return nil, fmt.Errorf("containerd cannot make the container: %w", err)
	}
	return container, nil
}

func (d *session) streams(input io.Reader) cio.Creator {
	// gRPC may still hold a message after Send returns. The writers never fail, or the container would block on its output.
	stdout := chunks.Writer(func(data []byte) error {
		d.send(&containersv1.DebugResponse{Event: &containersv1.DebugResponse_Stdout{Stdout: slices.Clone(data)}})
		return nil
	})
	stderr := chunks.Writer(func(data []byte) error {
		d.send(&containersv1.DebugResponse{Event: &containersv1.DebugResponse_Stderr{Stderr: slices.Clone(data)}})
		return nil
	})
	opts := []cio.Opt{cio.WithFIFODir(filepath.Join(runDir, d.id)), cio.WithStreams(input, stdout, stderr)}
	if d.start.GetTerminal() != nil {
		opts = append(opts, cio.WithTerminal)
	}
	return cio.NewCreator(opts...)
}

// run returns when the container has exited and all its output is sent.
func (d *session) run(ctx context.Context, container client.Container) (uint32, error) {
	input, keyboard := io.Pipe()
	defer func() { _ = input.Close() }()
	// A creation that is given up half-way can leave a shim that containerd has forgotten.
	creating, cancel := context.WithTimeout(context.WithoutCancel(ctx), startTime)
	defer cancel()
	task, err := container.NewTask(creating, d.streams(input))
	if err != nil {
		return 0, cannotStart(err)
	}
	defer func() { _ = task.IO().Close() }()
	// This ends it even if containerd has gone. The handle never stands for a later process with its number.
	if process, err := os.FindProcess(int(task.Pid())); err == nil {
		defer func() { _, _ = process.Kill(), process.Release() }()
	}
	exited, err := task.Wait(ctx)
	if err != nil {
		return 0, cannotStart(err)
	}
	d.send(&containersv1.DebugResponse{Event: &containersv1.DebugResponse_Started{Started: d.id}})
	if err := task.Start(ctx); err != nil {
		return 0, cannotStart(err)
	}
	go d.feed(ctx, task, keyboard)
	exit := <-exited
	if exit.Error() != nil {
		return 0, errors.New("containerd went away, which ends the session; start it again")
	}
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		task.IO().Wait()
	}()
	select {
	case <-drained:
	case <-ctx.Done():
	}
	return exit.ExitCode(), ctx.Err()
}

// feed passes on what the client sends, until the call ends. Once the container has, nothing can be done about a failure.
func (d *session) feed(ctx context.Context, task client.Task, keyboard io.WriteCloser) {
	for more := true; more; {
		request, err := d.stream.Recv()
		more = err == nil
		data, isInput := request.GetStep().(*containersv1.DebugRequest_Stdin)
		switch size := request.GetResize(); {
		case size != nil:
			_ = task.Resize(ctx, size.GetColumns(), size.GetRows())
		case isInput && len(data.Stdin) > 0:
			_, _ = keyboard.Write(data.Stdin)
		case !isInput && more:
			// The archive may go on after its last file.
		case d.start.GetTerminal() != nil:
			_, _ = keyboard.Write([]byte{endOfFile})
		default:
			_, _ = keyboard.Close(), task.CloseIO(ctx, client.WithStdinCloser)
		}
	}
}

// cannotStart keeps runc's last words, where it has any, and drops the layers around them.
func cannotStart(err error) error {
	if _, words, found := strings.Cut(err.Error(), "exec: "); found {
		return fmt.Errorf("the image cannot run %s; give another command after --", strings.TrimSuffix(words, ": unknown"))
	}
	return fmt.Errorf("the container cannot start: %w", err)
}
