package logs

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// rotated is a file and its one predecessor.
type rotated struct {
	path  string
	limit int64
	file  *os.File
	size  int64
}

// paths lists the older file first.
func (r *rotated) paths() []string { return []string{r.path + ".1", r.path} }

// write returns how much of p is stored, also on failure.
func (r *rotated) write(p []byte) (int, error) {
	if err := r.open(); err != nil {
		return 0, err
	}
	if r.size+int64(len(p)) < r.limit {
		n, err := r.file.Write(p)
		r.size += int64(n)
		return n, err
	}
	// Rotate between lines where there are any, so that the oldest kept is whole.
	cut := len(p)
	if i := bytes.LastIndexByte(p, '\n'); i >= 0 {
		cut = i + 1
	}
	n, err := r.file.Write(p[:cut])
	if err = errors.Join(err, r.close()); err == nil {
		err = os.Rename(r.path, r.path+".1")
	}
	if err != nil || cut == len(p) {
		return n, err
	}
	rest, err := r.write(p[cut:])
	return n + rest, err
}

func (r *rotated) open() error {
	if r.file != nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(r.path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(r.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return errors.Join(err, file.Close())
	}
	r.file, r.size = file, info.Size()
	return nil
}

func (r *rotated) close() error {
	if r.file == nil {
		return nil
	}
	file := r.file
	r.file = nil
	return file.Close()
}

// moveTo appends the content to dst. What dst does not take stays.
func (r *rotated) moveTo(dst *rotated) error {
	if err := r.close(); err != nil {
		return err
	}
	for _, path := range r.paths() {
		data, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		if n, err := dst.write(data); err != nil {
			return errors.Join(err, os.WriteFile(path, data[n:], 0o600))
		}
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	return nil
}
