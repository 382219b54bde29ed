package image

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/keelson-os/keelson/internal/boot"
)

// kernel is Debian's kernel package.
type kernel struct {
	debianPackage
	// release is what uname -r prints.
	release string
}

func (d debian) kernel() (kernel, error) {
	for _, p := range d {
		if release, ok := strings.CutPrefix(p.name, "linux-image-"); ok {
			return kernel{p, release}, nil
		}
	}
	return kernel{}, errors.New("no package is a kernel; add one to images/debian-packages.txt")
}

func (k kernel) image() string      { return filepath.Join(k.dir, "boot", "vmlinuz-"+k.release) }
func (k kernel) modulesDir() string { return path.Join("lib/modules", k.release) }

// stageModules makes dir a root that holds the modules that match patterns,
// those they depend on, and depmod's indexes. The modules are decompressed: xz is
// slow to undo, above all under emulation, and erofs compresses them anyway.
func (k kernel) stageModules(dir string, patterns []string) error {
	source := filepath.Join(k.dir, k.modulesDir())
	available := map[string]string{}
	err := fs.WalkDir(os.DirFS(source), "kernel", func(file string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(file, ".ko.xz") {
			available[boot.ModuleName(file)] = file
		}
		return err
	})
	if err != nil {
		return err
	}
	staged := tree{}
	err = selectModules(available, patterns, func(file string) ([]string, error) {
		module, err := command(nil, "xz", "--decompress", "--stdout", filepath.Join(source, file))
		if err != nil {
			return nil, err
		}
		staged.file(path.Join(k.modulesDir(), strings.TrimSuffix(file, ".xz")), module)
		return moduleDependencies(module)
	})
	if err != nil {
		return err
	}
	for _, name := range []string{"modules.builtin", "modules.builtin.modinfo", "modules.order"} {
		staged.copy(path.Join(k.modulesDir(), name), filepath.Join(source, name))
	}
	if _, err := staged.sync(dir); err != nil {
		return err
	}
	return commands([]string{"depmod", "--config", os.DevNull, "--basedir", dir, k.release})
}

// selectModules calls take once for each module that matches a pattern or is
// needed by one that does. available maps names to files, and take returns the
// names that a file depends on.
func selectModules(available map[string]string, patterns []string, take func(file string) ([]string, error)) error {
	var queue []string
	for _, pattern := range patterns {
		before := len(queue)
		for name := range available {
			if ok, _ := path.Match(pattern, name); ok { // A malformed pattern matches nothing.
				queue = append(queue, name)
			}
		}
		if len(queue) == before {
			return fmt.Errorf("the kernel has no module %q; correct KERNEL_MODULES or the lists in images/, or drop it if it is built in", pattern)
		}
	}
	taken := map[string]bool{}
	for ; len(queue) > 0; queue = queue[1:] {
		name := queue[0]
		if taken[name] {
			continue
		}
		taken[name] = true
		file, ok := available[name]
		if !ok {
			return fmt.Errorf("module %s is needed, but the kernel package lacks it", name)
		}
		needs, err := take(file)
		if err != nil {
			return fmt.Errorf("module %s: %w", name, err)
		}
		queue = append(queue, needs...)
	}
	return nil
}

func moduleDependencies(module []byte) ([]string, error) {
	f, err := elf.NewFile(bytes.NewReader(module))
	if err != nil {
		return nil, err
	}
	section := f.Section(".modinfo")
	if section == nil {
		return nil, errors.New("no .modinfo section")
	}
	info, err := section.Data()
	if err != nil {
		return nil, err
	}
	var names []string
	for item := range strings.SplitSeq(string(info), "\x00") {
		if list, ok := strings.CutPrefix(item, "depends="); ok && list != "" {
			for name := range strings.SplitSeq(list, ",") {
				names = append(names, boot.ModuleName(name))
			}
		}
	}
	return names, nil
}
