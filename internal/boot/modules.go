package boot

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const modulesDir = "/lib/modules"

// moduleSet loads the modules of the initramfs, from depmod's text files.
type moduleSet struct {
	// files lists for each module what to insert, in order, itself last.
	files   map[string][]string
	aliases []alias
	// tried holds the outcome for each file, so that none is inserted twice.
	tried  map[string]error
	insert func(file string) error
}

type alias struct{ pattern, module string }

// ModuleName returns the kernel's name for a module's file, in which "-" is "_".
func ModuleName(file string) string {
	name, _, _ := strings.Cut(path.Base(file), ".ko")
	return strings.ReplaceAll(name, "-", "_")
}

func openModules() (*moduleSet, error) {
	var uname unix.Utsname
	if err := unix.Uname(&uname); err != nil {
		return nil, err
	}
	dir := path.Join(modulesDir, unix.ByteSliceToString(uname.Release[:]))
	deps, depErr := os.ReadFile(dir + "/modules.dep")
	aliases, aliasErr := os.ReadFile(dir + "/modules.alias")
	if err := errors.Join(depErr, aliasErr); err != nil {
		return nil, fmt.Errorf("the initramfs does not belong to this kernel: %w", err)
	}
	set := parseModules(string(deps), string(aliases))
	set.insert = func(file string) error { return insertModule(path.Join(dir, file)) }
	return set, nil
}

func parseModules(deps, aliases string) *moduleSet {
	set := &moduleSet{files: map[string][]string{}, tried: map[string]error{}}
	for line := range strings.Lines(deps) {
		if file, needs, ok := strings.Cut(line, ":"); ok {
			order := strings.Fields(needs)
			slices.Reverse(order)
			set.files[ModuleName(file)] = append(order, file)
		}
	}
	for line := range strings.Lines(aliases) {
		if f := strings.Fields(line); len(f) == 3 && f[0] == "alias" {
			set.aliases = append(set.aliases, alias{pattern: f[1], module: f[2]})
		}
	}
	return set
}

func (s *moduleSet) load(name string) error {
	files, ok := s.files[name]
	if !ok {
		return fmt.Errorf("module %s is not in the initramfs", name)
	}
	for _, file := range files {
		err, tried := s.tried[file]
		if !tried {
			err = s.insert(file)
			s.tried[file] = err
		}
		if err != nil {
			return fmt.Errorf("cannot load module %s: %w", ModuleName(file), err)
		}
	}
	return nil
}

// drivers returns the modules that claim a device's modalias.
func (s *moduleSet) drivers(modalias string) []string {
	var names []string
	for _, a := range s.aliases {
		// A pattern that is malformed matches nothing.
		if ok, _ := path.Match(a.pattern, modalias); ok && !slices.Contains(names, a.module) {
			names = append(names, a.module)
		}
	}
	return names
}

func insertModule(file string) error {
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	err = unix.FinitModule(int(f.Fd()), "", 0)
	if errors.Is(err, unix.EEXIST) {
		err = nil
	}
	return errors.Join(err, f.Close())
}
