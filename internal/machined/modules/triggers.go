package modules

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// trigger is a device, such as loop-control or net/tun, whose module the kernel
// loads when it is first opened. Until then the kernel makes no file for it.
type trigger struct {
	name   string
	number uint64
}

func parseTriggers(devnames string) (triggers []trigger) {
	for line := range strings.Lines(devnames) {
		var (
			module, name string
			major, minor uint32
		)
		if _, err := fmt.Sscanf(line, "%s %s c%d:%d", &module, &name, &major, &minor); err == nil {
			triggers = append(triggers, trigger{name, unix.Mkdev(major, minor)})
		}
	}
	return triggers
}

func makeTriggers() error {
	var uname unix.Utsname
	if err := unix.Uname(&uname); err != nil {
		return err
	}
	devnames, err := os.ReadFile(filepath.Join("/lib/modules", unix.ByteSliceToString(uname.Release[:]), "modules.devname"))
	for _, t := range parseTriggers(string(devnames)) {
		file := filepath.Join("/dev", t.name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(file), 0o755))
		if mknodErr := unix.Mknod(file, unix.S_IFCHR|0o600, int(t.number)); mknodErr != nil && !errors.Is(mknodErr, fs.ErrExist) {
			err = errors.Join(err, &os.PathError{Op: "mknod", Path: file, Err: mknodErr})
		}
	}
	// Pods that are not root are given this one, and it grants nothing without CAP_NET_ADMIN.
	return errors.Join(err, os.Chmod("/dev/net/tun", 0o666))
}
