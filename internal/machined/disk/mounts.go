package disk

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

func isMounted(path string) (bool, error) {
	var own, parent unix.Stat_t
	if err := errors.Join(unix.Stat(path, &own), unix.Stat(filepath.Dir(path), &parent)); err != nil {
		return false, &os.PathError{Op: "stat", Path: path, Err: err}
	}
	return own.Dev != parent.Dev, nil
}

// unmountTree unmounts path and what pods have left below it.
func unmountTree(path string) error {
	table, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return err
	}
	points := mountsUnder(string(table), path)
	for _, point := range slices.Backward(points) {
		if point != path {
			// Detaching does not wait for a file server that has gone. What fails here shows below.
			_ = unix.Unmount(point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
		}
	}
	if !slices.Contains(points, path) {
		return nil
	}
	// A container's mount namespace can keep the file system alive past the
	// unmount. Read-only, it is clean on disk all the same.
	readOnly := unix.Mount("", path, "", unix.MS_REMOUNT|unix.MS_RDONLY, "")
	if err := unix.Unmount(path, 0); err != nil && readOnly != nil {
		return &os.PathError{Op: "unmount", Path: path, Err: err}
	}
	return nil
}

// mountsUnder lists the mount points at or below dir, parents first.
func mountsUnder(mountinfo, dir string) []string {
	var points []string
	for line := range strings.Lines(mountinfo) {
		fields := strings.Split(line, " ")
		if len(fields) < 5 {
			continue
		}
		// The kernel writes white space and backslashes as octal escapes.
		point := fields[4]
		if plain, err := strconv.Unquote(`"` + strings.ReplaceAll(point, `"`, `\"`) + `"`); err == nil {
			point = plain
		}
		if point == dir || strings.HasPrefix(point, dir+"/") {
			points = append(points, point)
		}
	}
	slices.Sort(points)
	return points
}
