package image

import (
	"bytes"
	"debug/buildinfo"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"

	"golang.org/x/mod/module"
)

const (
	noticesFile = "THIRD-PARTY-NOTICES"
	ownModules  = "github.com/keelson-os/keelson"
)

const noticesPreface = `Keelson is under the Apache License 2.0. It contains the works below, unmodified,
each under its own terms.

The source of each Debian package is at https://snapshot.debian.org/package/SOURCE/,
under the version given. The source of each Go module is what
"go mod download MODULE@VERSION" fetches.
`

var licenceName = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice|patents|unlicense)([-._].*)?$`)

// notice is a work, and the files that hold its terms.
type notice struct {
	title string
	files []string
}

// goModules returns others' modules that are linked into the programs, by path@version.
func (b Build) goModules(programs []string) (map[string]*debug.Module, error) {
	modules := map[string]*debug.Module{}
	for _, program := range programs {
		info, err := buildinfo.ReadFile(b.program(program))
		if err != nil {
			return nil, err
		}
		for _, m := range append(info.Deps, &info.Main) {
			if strings.HasPrefix(m.Path, ownModules) {
				continue
			}
			if m.Replace != nil {
				m = m.Replace
			}
			modules[m.Path+"@"+m.Version] = m
		}
	}
	return modules, nil
}

// notices returns the terms of Go, of each module linked into the programs, and
// of the Debian packages.
func (b Build) notices(packages debian, programs []string) ([]byte, error) {
	modules, err := b.goModules(programs)
	if err != nil {
		return nil, err
	}
	list := []notice{{"Go", []string{filepath.Join(b.GoRoot, "LICENSE")}}}
	for _, id := range slices.Sorted(maps.Keys(modules)) {
		files, err := moduleLicences(b.GoModules, modules[id])
		if err != nil {
			return nil, fmt.Errorf("licence of %s: %w", id, err)
		}
		list = append(list, notice{"Go module " + id, files})
	}
	fromDebian, err := packages.notices()
	if err != nil {
		return nil, err
	}
	return renderNotices(append(list, fromDebian...))
}

func moduleLicences(cache string, m *debug.Module) ([]string, error) {
	escaped, err := module.EscapePath(m.Path)
	if err != nil {
		return nil, err
	}
	version, err := module.EscapeVersion(m.Version)
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(cache, escaped+"@"+version)
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("%w; run: go mod download", err)
	}
	var files []string
	for _, e := range entries {
		if !e.IsDir() && licenceName.MatchString(e.Name()) && filepath.Ext(e.Name()) != ".go" {
			files = append(files, filepath.Join(dir, e.Name()))
		}
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("%s has no licence file, so the module may not be shipped", dir)
	}
	return files, nil
}

func (d debian) notices() ([]notice, error) {
	var list []notice
	for _, p := range d {
		doc := p.name
		if other, err := os.Readlink(filepath.Join(p.dir, "usr/share/doc", doc)); err == nil {
			doc = filepath.Base(other)
		}
		file, err := d.find("/usr/share/doc/" + doc + "/copyright")
		if err != nil {
			return nil, err
		}
		list = append(list, notice{fmt.Sprintf("Debian package %s %s, source %s", p.name, p.version, p.source), []string{file}})
	}
	// Debian's copyright files refer to these instead of quoting them.
	for _, name := range []string{"Apache-2.0", "GPL-2", "GPL-3", "LGPL-2", "LGPL-2.1", "LGPL-3", "MPL-2.0"} {
		name = "/usr/share/common-licenses/" + name
		file, err := d.find(name)
		if err != nil {
			return nil, err
		}
		list = append(list, notice{name, []string{file}})
	}
	return list, nil
}

// renderNotices quotes each text once, since hundreds of works share a few.
func renderNotices(list []notice) ([]byte, error) {
	out := bytes.NewBufferString(noticesPreface)
	quoted := map[string]string{}
	for _, n := range list {
		fmt.Fprintf(out, "\n==== %s\n", n.title)
		for _, file := range n.files {
			data, err := os.ReadFile(file)
			if err != nil {
				return nil, err
			}
			text, name := strings.Trim(string(data), "\n"), filepath.Base(file)
			if first, ok := quoted[text]; ok {
				fmt.Fprintf(out, "\n%s: the same as %s\n", name, first)
				continue
			}
			quoted[text] = name + " of " + n.title
			fmt.Fprintf(out, "\n%s:\n\n%s\n", name, text)
		}
	}
	return out.Bytes(), nil
}
