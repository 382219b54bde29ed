package upgrade

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/bootentry"
	"github.com/keelson-os/keelson/internal/layout"
)

const testSlotSize = 16 * blockSize

func TestMain(m *testing.M) {
	// Flags on the command line are parsed later, and win.
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "500"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	slog.SetDefault(slog.New(slog.DiscardHandler))
	os.Exit(m.Run())
}

type testImage struct {
	artifact.Statement
	root, uki []byte
}

func newImage(version, kubernetes string) testImage {
	seed := sha256.Sum256([]byte(version + kubernetes))
	data := make([]byte, 7*blockSize+900)
	_, _ = rand.NewChaCha8(seed).Read(data)
	// Neither part ends with a block.
	i := testImage{root: data[:5*blockSize+100], uki: data[5*blockSize+100:]}
	blob := func(b []byte) artifact.Blob {
		return artifact.Blob{Size: int64(len(b)), SHA256: fmt.Sprintf("%x", sha256.Sum256(b))}
	}
	i.Statement = artifact.Statement{Format: artifact.Format, Root: blob(i.root), UKI: blob(i.uki), Release: artifact.Release{
		Version: version, Architecture: "amd64", RootHash: fmt.Sprintf("%x", seed), Kubernetes: kubernetes, Etcd: "v3.7.0",
	}}
	return i
}

func (i testImage) data() []byte { return slices.Concat(i.root, i.uki) }

// powerCut is what a machine panics with, so that no error handling runs after it.
type powerCut struct{}

// machine is a disk, a power switch and a model of systemd-boot. It implements storage.
type machine struct {
	esp    map[string][]byte
	roots  map[string][]byte
	uuids  map[string]string
	record record
	// cached are the writes to a slot that the next cut loses.
	cached []func()
	// fuse is the number of the operation that the power fails in, and tear says how.
	fuse, tear int
	off        bool
}

func newMachine(first testImage) *machine {
	m := &machine{
		esp:   map[string][]byte{bootentry.First(first.Release.RootHash): first.uki},
		roots: map[string][]byte{layout.PartitionRootA: make([]byte, testSlotSize), layout.PartitionRootB: make([]byte, testSlotSize)},
		uuids: map[string]string{layout.PartitionRootA: first.Release.RootHash},
	}
	copy(m.roots[layout.PartitionRootA], first.root)
	return m
}

// change does an operation, unless the power fails. Then it is not done, done,
// or done in one of the torn ways.
func (m *machine) change(whole func(), torn ...func()) error {
	if m.off {
		return nil
	}
	if m.fuse--; m.fuse != 0 {
		whole()
		return nil
	}
	ways := append([]func(){func() {}, whole}, torn...)
	ways[m.tear%len(ways)]()
	m.off, m.cached = true, nil
	panic(powerCut{})
}

// run reports whether the power lasted.
func (m *machine) run(do func()) (lasted bool) {
	defer func() {
		if p := recover(); p != nil && p != (powerCut{}) {
			panic(p)
		}
	}()
	m.off = false
	do()
	return true
}

var entryName = regexp.MustCompile(`^(keelson-(\d+)-[^+]*)(?:\+(\d+)(?:-(\d+))?)?\.efi$`)

// choose follows systemd-boot 252 for UKIs of one version: it passes over what is
// no program, puts entries without tries last, takes the highest name, and counts the try.
func (m *machine) choose() (uki []byte) {
	type candidate struct {
		file, id                  string
		usable, serial, left, run int
	}
	var all []candidate
	for _, file := range slices.Sorted(maps.Keys(m.esp)) {
		if match := entryName.FindStringSubmatch(file); match != nil && len(m.esp[file]) > 0 {
			c := candidate{file: file, id: match[1]}
			c.serial, _ = strconv.Atoi(match[2])
			c.left, _ = strconv.Atoi(cmp.Or(match[3], "-1"))
			c.run, _ = strconv.Atoi(match[4])
			c.usable = min(c.left*c.left, 1)
			all = append(all, c)
		}
	}
	if len(all) == 0 {
		return nil
	}
	c := slices.MaxFunc(all, func(a, b candidate) int { return cmp.Or(a.usable-b.usable, a.serial-b.serial) })
	uki = m.esp[c.file]
	if c.left >= 0 {
		delete(m.esp, c.file)
		m.esp[fmt.Sprintf("%s+%d-%d.efi", c.id, max(c.left-1, 0), c.run+1)] = uki
	}
	return uki
}

// boot fails unless the loader's choice is a whole image whose UKI finds its root.
func (m *machine) boot(images ...testImage) (*slots, error) {
	m.cached = nil
	uki := m.choose()
	for _, image := range images {
		for slot, uuid := range m.uuids {
			if bytes.Equal(uki, image.uki) && uuid == image.Release.RootHash && bytes.HasPrefix(m.roots[slot], image.root) {
				return &slots{disk: m, running: image.Release, slot: slot, console: io.Discard, chunk: blockSize, checkpoint: 2 * blockSize}, nil
			}
		}
	}
	return nil, fmt.Errorf("the machine does not boot; it has %v", slices.Sorted(maps.Keys(m.esp)))
}

func (m *machine) entries(write bool, use func(bootentry.Files) error) error {
	if !write {
		return use(readOnly{m})
	}
	return use(m)
}

func (m *machine) size(string) (int64, error) { return testSlotSize, nil }
func (m *machine) load() (record, error)      { return m.record, nil }
func (m *machine) save(r record) error        { return m.change(func() { m.record = r }) }
func (m *machine) Free() (int64, error)       { return 100 * mib, nil }
func (m *machine) Remove(name string) error   { return m.change(func() { delete(m.esp, name) }) }

func (m *machine) name(slot, rootHash string) error {
	return m.change(func() { m.uuids[slot] = rootHash })
}

func (m *machine) List() (files []bootentry.File, _ error) {
	for _, name := range slices.Sorted(maps.Keys(m.esp)) {
		files = append(files, bootentry.File{Name: name, Size: int64(len(m.esp[name]))})
	}
	return files, nil
}

func (m *machine) Read(name string, use func(io.Reader) error) error {
	if data, ok := m.esp[name]; ok {
		return use(bytes.NewReader(data))
	}
	return os.ErrNotExist
}

func (m *machine) Create(name string, content io.Reader) error {
	data, err := io.ReadAll(content)
	if _, exists := m.esp[name]; exists || err != nil {
		return cmp.Or(err, os.ErrExist)
	}
	set := func(data []byte) func() { return func() { m.esp[name] = data } }
	return m.change(set(data), set(nil), set(data[:len(data)/2]), set(make([]byte, len(data))))
}

// Rename can leave both names, neither, or a new one with no content.
func (m *machine) Rename(from, to string) error {
	data, ok := m.esp[from]
	if _, exists := m.esp[to]; exists || !ok {
		return fmt.Errorf("cannot rename %s to %s", from, to)
	}
	add, drop := func() { m.esp[to] = data }, func() { delete(m.esp, from) }
	return m.change(func() { add(); drop() }, add, drop, func() { drop(); m.esp[to] = nil })
}

type readOnly struct{ *machine }

func (readOnly) Create(string, io.Reader) error { return os.ErrPermission }
func (readOnly) Rename(string, string) error    { return os.ErrPermission }
func (readOnly) Remove(string) error            { return os.ErrPermission }

func (m *machine) open(slot string) (device, error) { return slotDevice{m, m.roots[slot]}, nil }

type slotDevice struct {
	m    *machine
	data []byte
}

func aligned(p []byte, offset int64) error {
	if len(p)%blockSize != 0 || offset%blockSize != 0 {
		return fmt.Errorf("%d bytes at %d are not aligned", len(p), offset)
	}
	return nil
}

func (d slotDevice) Close() error { return nil }

func (d slotDevice) ReadAt(p []byte, offset int64) (int, error) {
	return copy(p, d.data[offset:]), aligned(p, offset)
}

func (d slotDevice) WriteAt(p []byte, offset int64) (int, error) {
	data := slices.Clone(p)
	return len(p), cmp.Or(aligned(p, offset), d.m.change(
		func() { d.m.cached = append(d.m.cached, func() { copy(d.data[offset:], data) }) },
		func() { copy(d.data[offset:], data[:512]) }))
}

func (d slotDevice) Sync() error {
	return d.m.change(func() {
		for _, write := range d.m.cached {
			write()
		}
		d.m.cached = nil
	})
}

// source sends an image from where the node asks.
type source struct {
	data []byte
	rest io.Reader
	sent int
}

func (s *source) holds(offset int64) error {
	if s.rest == nil {
		s.rest = bytes.NewReader(s.data[min(int(offset), len(s.data)):])
	}
	return nil
}

func (s *source) Read(p []byte) (int, error) {
	n, err := s.rest.Read(p)
	s.sent += n
	return n, err
}

func must(t interface{ Fatal(...any) }, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an error with %q", err, words)
	}
}
