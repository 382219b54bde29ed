package bootentry

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// window is the most of a file that is in the page cache at a time. It is also
// the most space that a power cut in a write can lose.
const window = 4 << 20

// File is a name in Folder.
type File struct {
	Name string
	Size int64
}

// Files is Folder. A change is on the disk when its method returns.
type Files interface {
	List() ([]File, error)
	// Free returns the partition's free bytes.
	Free() (int64, error)
	// Read hands use the content as the disk has it.
	Read(name string, use func(io.Reader) error) error
	// Create fails if the file exists.
	Create(name string, content io.Reader) error
	Rename(from, to string) error
	// Remove succeeds if there is no such file.
	Remove(name string) error
}

// Dir is the path of Folder, and implements Files.
type Dir string

func (d Dir) path(name string) string { return filepath.Join(string(d), name) }

// List implements Files.
func (d Dir) List() ([]File, error) {
	entries, err := os.ReadDir(string(d))
	var files []File
	for _, entry := range entries {
		file := File{Name: entry.Name()}
		// A file that is too damaged to have a size counts as empty.
		if info, err := entry.Info(); err == nil {
			file.Size = info.Size()
		}
		files = append(files, file)
	}
	return files, err
}

// Free implements Files.
func (d Dir) Free() (int64, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(string(d), &stat)
	return int64(stat.Bavail) * int64(stat.Bsize), err //nolint:unconvert // The type differs between architectures.
}

// Read implements Files.
func (d Dir) Read(name string, use func(io.Reader) error) error {
	f, err := os.Open(d.path(name))
	if err != nil {
		return err
	}
	if err = dropCache(f, 0); err == nil {
		err = use(&uncached{file: f})
	}
	return errors.Join(err, f.Close())
}

// uncached drops from the page cache what it has read.
type uncached struct {
	file          *os.File
	read, dropped int64
}

// ReadAt is for the few checks that cannot read in order.
func (u *uncached) ReadAt(p []byte, offset int64) (int, error) { return u.file.ReadAt(p, offset) }

func (u *uncached) Read(p []byte) (int, error) {
	if u.read-u.dropped >= window {
		if err := dropCache(u.file, u.read); err != nil {
			return 0, err
		}
		u.dropped = u.read
	}
	n, err := u.file.Read(p)
	u.read += int64(n)
	return n, err
}

// dropCache takes a length of 0 for the whole file.
func dropCache(f *os.File, length int64) error {
	return os.NewSyscallError("fadvise", unix.Fadvise(int(f.Fd()), 0, length, unix.FADV_DONTNEED))
}

// Create implements Files.
func (d Dir) Create(name string, content io.Reader) error {
	f, err := os.OpenFile(d.path(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	for err == nil {
		if _, err = io.CopyN(f, content, window); err == nil {
			err = errors.Join(f.Sync(), dropCache(f, 0))
		}
	}
	if errors.Is(err, io.EOF) {
		err = f.Sync()
	}
	return errors.Join(err, f.Close(), d.sync())
}

// Rename implements Files.
func (d Dir) Rename(from, to string) error {
	if err := os.Rename(d.path(from), d.path(to)); err != nil {
		return err
	}
	return d.sync()
}

// Remove implements Files.
func (d Dir) Remove(name string) error {
	if err := os.Remove(d.path(name)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return d.sync()
}

// sync begins with the whole file system. FAT keeps a file's place and size in
// its directory entry, and a sync of the folder alone would write a renamed
// file's new entry before they are in it. Only the fsync empties the disk's cache.
func (d Dir) sync() error {
	dir, err := os.Open(string(d))
	if err != nil {
		return err
	}
	var stat unix.Statfs_t
	if err = unix.Fstatfs(int(dir.Fd()), &stat); err == nil && stat.Type == unix.MSDOS_SUPER_MAGIC {
		err = os.NewSyscallError("syncfs", unix.Syncfs(int(dir.Fd())))
	}
	return errors.Join(err, dir.Sync(), dir.Close())
}
