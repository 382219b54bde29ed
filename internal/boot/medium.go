package boot

import (
	"errors"
	"fmt"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/layout"
)

// stubDir is where the UKI's stub puts the files that lie beside it.
const stubDir = "/.extra"

// MediumModules are loaded only for a root in memory.
var MediumModules = []string{"loop"}

func bootedFromMedium() bool {
	_, err := os.Stat(path.Join(stubDir, layout.MediumRoot))
	return err == nil
}

// attachMedium makes a device of the root in the initramfs.
func attachMedium(modules *moduleSet) (part partition, err error) {
	for _, name := range MediumModules {
		if err := modules.load(name); err != nil {
			return part, err
		}
	}
	root, err := os.Open(path.Join(stubDir, layout.MediumRoot))
	if err != nil {
		return part, err
	}
	defer func() { err = errors.Join(err, root.Close()) }()
	// The module starts with some devices, and nothing has used one yet.
	loop, err := os.Open("/dev/loop0")
	if err != nil {
		return part, err
	}
	defer func() { err = errors.Join(err, loop.Close()) }()
	if err := unix.IoctlSetInt(int(loop.Fd()), unix.LOOP_SET_FD, int(root.Fd())); err != nil {
		return part, fmt.Errorf("attach the root in memory: %w", err)
	}
	return partition{label: "MEDIUM", name: "loop0", device: "7:0"}, nil
}

// keepStubFiles holds on to stubDir, which the root is about to cover.
// Calling show puts them at layout.StubDir.
func keepStubFiles() (show func() error, err error) {
	if err := os.MkdirAll(stubDir, 0o700); err != nil {
		return nil, err
	}
	tree, err := unix.OpenTree(unix.AT_FDCWD, stubDir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("keep the files from the UKI's stub: %w", err)
	}
	return func() error {
		err := os.MkdirAll(layout.StubDir, 0o700)
		if err == nil {
			err = os.NewSyscallError("move_mount", unix.MoveMount(tree, "", unix.AT_FDCWD, layout.StubDir, unix.MOVE_MOUNT_F_EMPTY_PATH))
		}
		return errors.Join(err, unix.Close(tree))
	}, nil
}
