package disk

import (
	"context"
	"os"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/machined/resources"
)

// memory keeps the volumes of a node that is not installed. It holds only an identity and logs.
type memory struct{ directories }

func (memory) provide(_ context.Context, v volume) (resources.VolumeStatus, error) {
	mounted, err := isMounted(v.path)
	if err == nil && !mounted {
		err = os.NewSyscallError("mount", unix.Mount("tmpfs", v.path, "tmpfs", v.flags, "mode=755,size=64m"))
	}
	return resources.VolumeStatus{Path: v.path}, err
}
