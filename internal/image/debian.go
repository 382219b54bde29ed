package image

import (
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
)

const libraryDir = "/usr/lib/x86_64-linux-gnu"

// debian is a set of unpacked packages.
type debian []debianPackage

type debianPackage struct {
	name, version, architecture string
	// source names the source package, and its version if that differs.
	source string
	dir    string
}

func openDebian(dir string) (debian, error) {
	controls, err := filepath.Glob(filepath.Join(dir, "*.control"))
	if err != nil || len(controls) == 0 {
		return nil, fmt.Errorf("%s holds no Debian packages; run: hack/fetch-debian.sh %s", dir, dir)
	}
	var packages debian
	for _, control := range controls {
		text, err := os.ReadFile(control)
		if err != nil {
			return nil, err
		}
		p := debianPackage{
			name: field(string(text), "Package"), version: field(string(text), "Version"),
			architecture: field(string(text), "Architecture"),
			source:       field(string(text), "Source"), dir: strings.TrimSuffix(control, ".control"),
		}
		if p.source == "" {
			p.source = p.name
		}
		packages = append(packages, p)
	}
	return packages, nil
}

// field returns the value of the line "name: value" in text.
func field(text, name string) string {
	for line := range strings.Lines(text) {
		if value, ok := strings.CutPrefix(line, name+":"); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// find returns where the file lies that would be at name if the packages were
// installed. Links lead only to the packages' files, never to this machine's.
func (d debian) find(name string) (string, error) {
	const maxLinks = 8
	for range maxLinks {
		file, ok := d.lookup(name)
		if !ok {
			break
		}
		target, err := os.Readlink(file)
		if err != nil {
			return file, nil
		}
		if !path.IsAbs(target) {
			target = path.Join(path.Dir(name), target)
		}
		name = target
	}
	return "", fmt.Errorf("no package has %s; add the one that does to images/debian-packages.txt", name)
}

// lookup allows for Debian 12's packages, many of which predate the merged /usr.
func (d debian) lookup(name string) (string, bool) {
	short := strings.TrimPrefix(name, "/usr")
	for _, p := range d {
		for _, file := range []string{filepath.Join(p.dir, "usr", short), filepath.Join(p.dir, short)} {
			if _, err := os.Lstat(file); err == nil {
				return file, true
			}
		}
	}
	return "", false
}

// addProgram adds a program or library, and all the libraries that it needs.
func (d debian) addProgram(t tree, name string) error {
	if _, ok := t[strings.TrimPrefix(name, "/")]; ok {
		return nil
	}
	file, err := d.find(name)
	if err != nil {
		return err
	}
	binary, err := elf.Open(file)
	if err != nil {
		return fmt.Errorf("%s is not a compiled program, and the root has no interpreter to run it", name)
	}
	libraries, err := binary.ImportedLibraries()
	if err := errors.Join(err, binary.Close()); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	t.program(name, file)
	for _, library := range libraries {
		if err := d.addProgram(t, path.Join(libraryDir, library)); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// caBundle does the work of update-ca-certificates.
func (d debian) caBundle() ([]byte, error) {
	dir, err := d.find("/usr/share/ca-certificates/mozilla")
	if err != nil {
		return nil, err
	}
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var bundle []byte
	for _, f := range files {
		pem, err := os.ReadFile(filepath.Join(dir, f.Name()))
		if err != nil {
			return nil, err
		}
		bundle = append(bundle, strings.TrimSpace(string(pem))+"\n"...)
	}
	return bundle, nil
}

// listItems returns the lines of a list in the images package.
func listItems(list string) []string {
	var items []string
	for line := range strings.Lines(list) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			items = append(items, line)
		}
	}
	return items
}
