package service

import (
	"context"
	"os"

	"github.com/keelson-os/keelson/internal/machined/logs"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

// sideLog copies what a service writes to resources.SideLogPath. Its zero value copies nothing.
type sideLog struct {
	name   string
	pipe   *logs.Pipe
	cancel context.CancelFunc
}

// follow copies to the named log from now on, or to none.
func (s *sideLog) follow(ctx context.Context, store *logs.Store, name string) error {
	if name == s.name {
		return nil
	}
	if s.close(); name == "" {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	pipe, err := store.Pipe(ctx, name)
	if err != nil {
		cancel()
		return err
	}
	*s = sideLog{name, pipe, cancel}
	return nil
}

// writer returns the file for a process of spec, or nil if it has no side log. While
// the process holds that file, it loses nothing when machined restarts.
func (s *sideLog) writer(ctx context.Context, store *logs.Store, spec resources.Spec) (*os.File, error) {
	if err := s.follow(ctx, store, spec.SideLog); err != nil || s.pipe == nil {
		return nil, err
	}
	// The process opens it again, by its path and as its own user.
	if err := os.Chown(s.pipe.Path, spec.User, -1); err != nil && spec.User != 0 {
		return nil, err
	}
	return s.pipe.Writer()
}

func (s *sideLog) close() {
	if s.pipe != nil {
		_ = s.pipe.Drain() // It fails only if the pipe is closed already.
		s.cancel()
	}
	*s = sideLog{}
}
