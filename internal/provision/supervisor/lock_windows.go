package supervisor

import (
	"context"
	"os"
	"syscall"

	"github.com/keelson-os/keelson/internal/provision"
)

func detached() *syscall.SysProcAttr { return nil }

func takeLock(provision.Dir) (*os.File, error) { return nil, provision.CheckSystem() }

// stop has no supervisor to end.
func stop(context.Context, provision.Dir) error { return nil }
