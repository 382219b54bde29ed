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
func (k kernel) config() string     { return "/boot/config-" + k.release }
func (k kernel) modulesDir() string { return path.Join("lib/modules", k.release) }

// available maps the names of the package's modules to their files.
func (k kernel) available() (map[string]string, error) {
	files := map[string]string{}
	return files, fs.WalkDir(os.DirFS(filepath.Join(k.dir, k.modulesDir())), "kernel", func(file string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(file, ".ko.xz") {
			files[boot.ModuleName(file)] = file
		}
		return err
	})
}

// stageModules makes dir a root that holds the modules that match patterns,
// those they depend on, and depmod's indexes. The modules are decompressed: xz is
// slow to undo, above all under emulation, and erofs compresses them anyway.
func (k kernel) stageModules(dir string, patterns []string) error {
	source := filepath.Join(k.dir, k.modulesDir())
	available, err := k.available()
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
		info, err := readModuleInfo(module)
		return info.needs, err
	})
	if err != nil {
		return err
	}
	for _, name := range []string{"modules.builtin", "modules.builtin.modinfo", "modules.order"} {
		staged.copy(path.Join(k.modulesDir(), name), filepath.Join(source, name))
	}
	return k.depmod(staged, dir)
}

// depmod writes the tree to dir, and adds the indexes of its modules there.
func (k kernel) depmod(staged tree, dir string) error {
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

// moduleInfo is what a module says of itself.
type moduleInfo struct {
	// release is that of the kernel that it was built for.
	release string
	needs   []string
}

func readModuleInfo(module []byte) (info moduleInfo, err error) {
	f, err := elf.NewFile(bytes.NewReader(module))
	if err != nil {
		return info, err
	}
	section := f.Section(".modinfo")
	if section == nil {
		return info, errors.New("no .modinfo section")
	}
	data, err := section.Data()
	for item := range strings.SplitSeq(string(data), "\x00") {
		switch key, value, _ := strings.Cut(item, "="); {
		case key == "vermagic":
			info.release, _, _ = strings.Cut(value, " ")
		case key == "depends" && value != "":
			for name := range strings.SplitSeq(value, ",") {
				info.needs = append(info.needs, boot.ModuleName(name))
			}
		}
	}
	return info, err
}
