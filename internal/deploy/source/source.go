// Package source turns the cluster file's manifests and charts, and the files that
// they name, into what control planes get, and back. It runs in osctl, and offline.
package source

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/keelson-os/keelson/internal/deploy/object"
	"github.com/keelson-os/keelson/internal/deploy/variable"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const (
	// maxEncoded keeps signed settings, which are a third larger again, within the 1.5 MiB
	// that etcd takes at once. Backups get them from there.
	maxEncoded = 1 << 20
	// maxObjects keeps the list of what was applied, with as many again to remove, within one ConfigMap.
	maxObjects = 2500
)

// reader collects the faults of one cluster file's declarations.
type reader struct {
	file   string
	faults config.Faults
	seen   map[object.Ref]declaration
}

// Read returns what the cluster in file declares, at revision 1, or nil if that is nothing. Its error is config.Faults.
func Read(file string, c *config.Cluster) (*document.Deploy, error) {
	if len(c.Manifests)+len(c.Charts) == 0 {
		return nil, nil //nolint:nilnil // Settings then have no such section.
	}
	r := &reader{file: file, seen: map[object.Ref]declaration{}}
	d := &document.Deploy{Revision: 1, Manifests: map[string]document.Manifest{}, Charts: map[string]document.Chart{}}
	for _, name := range slices.Sorted(maps.Keys(c.Manifests)) {
		d.Manifests[name] = r.manifest(name, c.Manifests[name])
	}
	for _, name := range slices.Sorted(maps.Keys(c.Charts)) {
		chart, err := r.chart(c.Charts[name])
		d.Charts[name] = chart
		r.fail("charts."+name, err)
	}
	r.checkSize(d)
	if len(r.faults) > 0 {
		return nil, r.faults
	}
	return d, nil
}

// fail adds err, if there is one, as a fault of a field.
func (r *reader) fail(field string, err error) {
	if faults, ok := errors.AsType[config.Faults](err); ok {
		r.faults = append(r.faults, faults...)
	} else if err != nil {
		r.faults = append(r.faults, config.Fault{File: r.file, Message: field + ": " + err.Error()})
	}
}

func (r *reader) checkSize(d *document.Deploy) {
	if len(r.seen) > maxObjects {
		r.fail("manifests", fmt.Errorf("there are %d objects, and the limit is %d; move some into a chart", len(r.seen), maxObjects))
	}
	sizes := map[string]int{}
	for name, m := range d.Manifests {
		sizes["manifests."+name] = encodedSize(m)
	}
	for name, c := range d.Charts {
		sizes["charts."+name] = encodedSize(c)
	}
	if total := encodedSize(d); total > maxEncoded {
		largest := slices.MaxFunc(slices.Sorted(maps.Keys(sizes)), func(a, b string) int { return cmp.Compare(sizes[a], sizes[b]) })
		r.fail(largest, fmt.Errorf("it takes %d KiB of the settings, all manifests and charts take %d, and the limit is %d; publish it as a chart in a registry or a repository",
			sizes[largest]>>10, total>>10, maxEncoded>>10))
	}
}

func encodedSize[T any](value T) int {
	data, _ := json.Marshal(value) // It was decoded from YAML.
	return len(data)
}

func (r *reader) locate(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(r.file), path)
}

func unreadable(path string, err error) error {
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	return fmt.Errorf("cannot read %s: %w; a relative path starts at the cluster file", path, err)
}

func readFile(path string) ([]byte, error) {
	// Opening a pipe would wait for ever.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a plain file; name one that is", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, unreadable(path, err)
	}
	defer func() { _ = file.Close() }() // It was only read.
	data, err := io.ReadAll(io.LimitReader(file, document.MaxUnpacked+1))
	if err != nil {
		return nil, unreadable(path, err)
	}
	if len(data) > document.MaxUnpacked {
		return nil, fmt.Errorf("%s is larger than %d MiB; check that it is the right file", path, document.MaxUnpacked>>20)
	}
	return data, nil
}

// readText goes by a byte order mark, which PowerShell writes, often with UTF-16.
func readText(path string) (string, error) {
	data, err := readFile(path)
	if err != nil {
		return "", err
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return "", fmt.Errorf("%s is not text; save it as UTF-8", path)
	}
	return string(data), nil
}

// walk lists the files under dir in order, by their paths from it. It follows links, but not in a circle.
func walk(dir string, skip func(name string, info fs.FileInfo) bool) (names []string, err error) {
	var enter func(prefix string, above []fs.FileInfo) error
	enter = func(prefix string, above []fs.FileInfo) error {
		entries, err := os.ReadDir(filepath.Join(dir, prefix))
		if err != nil {
			return unreadable(filepath.Join(dir, prefix), err)
		}
		for _, entry := range entries {
			name := prefix + entry.Name()
			info, err := os.Stat(filepath.Join(dir, name))
			if err != nil {
				// A link to nothing, such as an editor's lock, is an error only if it is read.
				if info, err = entry.Info(); err != nil {
					return unreadable(filepath.Join(dir, name), err)
				}
			}
			switch {
			case skip(name, info), slices.ContainsFunc(above, func(a fs.FileInfo) bool { return os.SameFile(a, info) }):
			case !info.IsDir():
				names = append(names, name)
			default:
				if err := enter(name+"/", append(above, info)); err != nil {
					return err
				}
			}
		}
		return nil
	}
	top, err := os.Stat(dir)
	if err != nil {
		return nil, unreadable(dir, err)
	}
	err = enter("", []fs.FileInfo{top})
	return names, err
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// Secrets lists the names of those that d needs.
func Secrets(d *document.Deploy) (names []string) {
	if d == nil {
		return nil
	}
	var variables []string
	for _, m := range d.Manifests {
		data, _ := m.Objects.Unpack() // Read packed it.
		variables = append(variables, variable.Names(data)...)
	}
	for _, c := range d.Charts {
		variables = append(variables, variable.Names(c.Values)...)
	}
	for _, full := range variables {
		if name, ok := strings.CutPrefix(full, variable.SecretPrefix); ok {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
