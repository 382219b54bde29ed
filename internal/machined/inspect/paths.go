package inspect

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// located is a file that has been found but not opened, so that no device has noticed.
type located struct {
	file *os.File
	info fs.FileInfo
	// path is where it really lies.
	path string
}

func (l located) close() { _ = l.file.Close() }

// find follows symbolic links, but not those of /proc that lead into a process.
func find(name string) (located, error) {
	if !path.IsAbs(name) {
		return located{}, status.Errorf(codes.InvalidArgument, "%q is not an absolute path; begin it with /", name)
	}
	file, err := open(unix.AT_FDCWD, name, unix.O_PATH, unix.RESOLVE_NO_MAGICLINKS)
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENOTDIR):
		return located{}, status.Errorf(codes.NotFound, "there is no %s; see what there is with: osctl ls", name)
	case errors.Is(err, unix.ELOOP):
		return located{}, status.Errorf(codes.FailedPrecondition, "%s leads into the files of a process, or in a circle, and is not followed; give the file's own path", name)
	case err != nil:
		return located{}, cannot("open "+name, err)
	}
	found := located{file: file}
	if found.info, err = file.Stat(); err == nil {
		found.path, err = os.Readlink(descriptorPath(file))
	}
	if err != nil {
		found.close()
		return located{}, cannot("open "+name, err)
	}
	return found, nil
}

// openBeneath has the kernel refuse any link, any mount and any way out of dir.
func openBeneath(dir *os.File, name string, flags uint64) (*os.File, error) {
	return open(int(dir.Fd()), name, flags, unix.RESOLVE_BENEATH|unix.RESOLVE_NO_SYMLINKS|unix.RESOLVE_NO_XDEV)
}

func open(dir int, name string, flags, resolve uint64) (*os.File, error) {
	for {
		fd, err := unix.Openat2(dir, name, &unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: resolve})
		if err == nil {
			return os.NewFile(uintptr(fd), name), nil
		}
		if !errors.Is(err, unix.EINTR) {
			return nil, err
		}
	}
}

func descriptorPath(file *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", file.Fd()) }

// statAt asks no file server, which may be away.
func statAt(dir *os.File, name string) (stat unix.Statx_t, err error) {
	err = unix.Statx(int(dir.Fd()), name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT|unix.AT_STATX_DONT_SYNC, unix.STATX_BASIC_STATS, &stat)
	return stat, err
}
