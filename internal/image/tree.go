package image

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// tree describes a file system by its paths, which have no leading slash.
type tree map[string]entry

// entry is a folder, a link to target, or a file. A file's content is data, or
// that of the file at source.
type entry struct {
	mode   fs.FileMode
	target string
	source string
	data   []byte
}

func (t tree) add(name string, e entry) {
	name = strings.TrimPrefix(path.Clean(name), "/")
	t[name] = e
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if _, ok := t[dir]; !ok {
			t[dir] = entry{mode: fs.ModeDir | 0o755}
		}
	}
}

func (t tree) dir(name string) { t.add(name, entry{mode: fs.ModeDir | 0o755}) }
func (t tree) link(name, target string) {
	t.add(name, entry{mode: fs.ModeSymlink | 0o777, target: target})
}
func (t tree) file(name string, data []byte) { t.add(name, entry{mode: 0o644, data: data}) }
func (t tree) copy(name, source string)      { t.add(name, entry{mode: 0o644, source: source}) }
func (t tree) program(name, source string)   { t.add(name, entry{mode: 0o755, source: source}) }

// copyFolder adds the files under source, as files under name.
func (t tree) copyFolder(name, source string) error {
	return fs.WalkDir(os.DirFS(source), ".", func(file string, d fs.DirEntry, err error) error {
		if err == nil && d.Type().IsRegular() {
			t.copy(path.Join(name, file), filepath.Join(source, file))
		}
		return err
	})
}

// names returns the paths in an order that puts each folder before its content.
func (t tree) names() []string { return slices.Sorted(maps.Keys(t)) }

func (e entry) content() ([]byte, error) {
	switch {
	case e.source != "":
		return os.ReadFile(e.source)
	case e.target != "":
		return []byte(e.target), nil
	}
	return e.data, nil
}

// sync makes dir hold the tree and nothing else, and returns a digest of it.
// What is right already is not touched.
func (t tree) sync(dir string) (string, error) {
	if err := errors.Join(os.MkdirAll(dir, 0o755), os.Chmod(dir, 0o755), t.prune(dir)); err != nil {
		return "", err
	}
	var listing bytes.Buffer
	for _, name := range t.names() {
		e := t[name]
		content, err := e.content()
		if err == nil {
			err = place(filepath.Join(dir, name), e.mode, content)
		}
		if err != nil {
			return "", err
		}
		fmt.Fprintf(&listing, "%q %o %x\n", name, e.mode, sha256.Sum256(content))
	}
	return fmt.Sprintf("%x", sha256.Sum256(listing.Bytes())), nil
}

// prune removes what the tree lacks, or has as another type.
func (t tree) prune(dir string) error {
	return fs.WalkDir(os.DirFS(dir), ".", func(name string, d fs.DirEntry, err error) error {
		if e, ok := t[name]; err != nil || name == "." || ok && e.mode.Type() == d.Type() {
			return err
		}
		if err := os.RemoveAll(filepath.Join(dir, name)); err != nil || !d.IsDir() {
			return err
		}
		return fs.SkipDir
	})
}

// place makes a folder, link or file, unless it exists with this content.
func place(file string, mode fs.FileMode, content []byte) error {
	switch mode.Type() {
	case fs.ModeDir:
		return errors.Join(os.MkdirAll(file, mode), os.Chmod(file, mode))
	case fs.ModeSymlink:
		if target, err := os.Readlink(file); err == nil && target == string(content) {
			return nil
		}
		return replace(file, func(tmp string) error { return os.Symlink(string(content), tmp) })
	}
	if holds(file, mode, content) {
		return nil
	}
	return replace(file, func(tmp string) error {
		return errors.Join(os.WriteFile(tmp, content, mode), os.Chmod(tmp, mode))
	})
}

// holds compares in pieces, since most of a rebuild's time goes here.
func holds(file string, mode fs.FileMode, content []byte) bool {
	f, err := os.Open(file)
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }()
	if info, err := f.Stat(); err != nil || info.Mode() != mode || info.Size() != int64(len(content)) {
		return false
	}
	const piece = 64 << 10
	buf := make([]byte, piece)
	for want := range slices.Chunk(content, piece) {
		if _, err := io.ReadFull(f, buf[:len(want)]); err != nil || !bytes.Equal(buf[:len(want)], want) {
			return false
		}
	}
	return true
}

// replace has write make a new file, and renames that over file.
func replace(file string, write func(tmp string) error) error {
	tmp := file + ".new"
	if err := os.RemoveAll(tmp); err != nil {
		return err
	}
	if err := write(tmp); err != nil {
		return errors.Join(err, os.RemoveAll(tmp))
	}
	return os.Rename(tmp, file)
}
