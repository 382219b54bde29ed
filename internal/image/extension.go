package image

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/artifact"
)

// extension is an OCI image whose files go into the root.
type extension struct {
	artifact.Extension
	// source is what the user named.
	source string
	files  tree
}

type extensions []extension

func (e extension) blame(err error) error { return fmt.Errorf("extension %s: %w", e.source, err) }

func (list extensions) record() artifact.Extensions {
	names := make([]artifact.Extension, len(list))
	for i, e := range list {
		names[i] = e.Extension
	}
	return artifact.JoinExtensions(names)
}

// layInto adds the extensions' files to a root, and changes nothing that is there.
func (list extensions) layInto(root tree) error {
	owners := map[string]string{}
	for _, e := range list {
		for _, name := range e.files.names() {
			if err := e.lay(root, name, owners); err != nil {
				return e.blame(err)
			}
		}
	}
	return nil
}

// lay notes in owners which extension has brought a path.
func (e extension) lay(root tree, name string, owners map[string]string) error {
	file := e.files[name]
	// A folder may stand where the root has a link to one, as /lib does.
	at, err := root.resolve(name, file.mode.IsDir())
	if err != nil {
		return err
	}
	if mount := mountOver(at); mount != "" {
		if file.mode.IsDir() && (root[name].mode != 0 || e.files.hasBelow(name)) {
			return nil // Its content will be blamed.
		}
		return fmt.Errorf("/%s would lie hidden under the file system that a node mounts at %s; move it, say to /usr/local, or have a pod make it", name, mount)
	}
	if held, taken := root[at]; taken {
		if root.same(at, held, file) {
			return nil
		}
		if other, ok := owners[at]; ok {
			return fmt.Errorf("/%s differs from that of extension %s; take it out of one of them", name, other)
		}
		return fmt.Errorf("/%s would replace Keelson's own /%s; take it out of the extension", name, at)
	}
	if at == "" {
		return nil // A folder that is a link to the root.
	}
	if err := checkNewFile(root, name, at, file, owners); err != nil {
		return err
	}
	root.add(at, file)
	owners[at] = e.source
	return nil
}

// checkNewFile judges a file that would lie at a free path.
func checkNewFile(root tree, name, at string, file entry, owners map[string]string) error {
	// /usr/sbin comes first in a node's PATH.
	if program, ok := strings.CutPrefix(at, "usr/sbin/"); ok && root["usr/bin/"+program].mode != 0 && owners["usr/bin/"+program] == "" {
		return fmt.Errorf("/%s would run in place of Keelson's own /usr/bin/%s; take it out of the extension", name, program)
	}
	if strings.HasPrefix(at, path.Dir(artifact.ReleaseFile)[1:]+"/") {
		return fmt.Errorf("/%s is in a folder that only Keelson writes to; move it", name)
	}
	if file.target != "" && escapes(at, file.target) {
		return fmt.Errorf("the link /%s, to %s, leads out of the root; correct it", name, file.target)
	}
	return nil
}

// mountOver returns the mount point at or above name, if there is one.
func mountOver(name string) string {
	for _, mount := range mountPoints {
		if strings.HasPrefix("/"+name+"/", mount+"/") {
			return mount
		}
	}
	return ""
}

func (t tree) hasBelow(dir string) bool {
	for name := range t {
		if strings.HasPrefix(name, dir+"/") {
			return true
		}
	}
	return false
}

// follow returns the path that a link at name leads to, without a leading slash.
func follow(name, target string) string {
	if path.IsAbs(target) {
		return path.Clean(target)[1:]
	}
	return path.Join(path.Dir(name), target)
}

func escapes(name, target string) bool { return strings.HasPrefix(follow(name, target)+"/", "../") }

// resolve follows the tree's links in the folders of name, and with last in its
// last element too. Nothing is thus ever written through a link on this machine.
func (t tree) resolve(name string, last bool) (string, error) {
	const maxLinks = 40
	at, rest := "", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		at, rest = path.Join("/", at, rest[0])[1:], rest[1:]
		e, ok := t[at]
		switch {
		case !ok || e.mode.IsDir() || len(rest) == 0 && (!last || e.target == ""):
		case e.target == "":
			return "", fmt.Errorf("/%s would lie within /%s, which is a file; move it", name, at)
		case links == maxLinks:
			return "", fmt.Errorf("the links on the way to /%s form a loop; correct them", name)
		default:
			at, rest, links = "", append(strings.Split(follow(at, e.target), "/"), rest...), links+1
		}
	}
	return at, nil
}

// same reports whether two entries at name come to the same thing.
func (t tree) same(name string, a, b entry) bool {
	if a.mode.Type() != b.mode.Type() {
		return false
	}
	if a.mode.Type() == fs.ModeSymlink {
		one, errOne := t.resolve(follow(name, a.target), false)
		other, errOther := t.resolve(follow(name, b.target), false)
		return errors.Join(errOne, errOther) == nil && one == other
	}
	one, err := a.content()
	return err == nil && bytes.Equal(one, b.data)
}

// missingLibraries tells of programs that cannot start, as no file in the root has the name of a library that they need.
func (list extensions) missingLibraries(root tree) (warnings []string) {
	present := map[string]bool{}
	for name := range root {
		present[path.Base(name)] = true
	}
	for _, e := range list {
		for _, name := range e.files.names() {
			program, err := elf.NewFile(bytes.NewReader(e.files[name].data))
			if err != nil {
				continue
			}
			libraries, _ := program.ImportedLibraries() // Firmware can be ELF of any kind.
			if libraries = slices.DeleteFunc(libraries, func(library string) bool { return present[path.Base(library)] }); len(libraries) > 0 {
				warnings = append(warnings, fmt.Sprintf("extension %s: /%s needs %s, which the root lacks", e.source, name, strings.Join(libraries, ", ")))
			}
		}
	}
	return warnings
}
