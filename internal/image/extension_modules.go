package image

import (
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/keelson-os/keelson/internal/boot"
	"github.com/keelson-os/keelson/internal/secureboot"
)

var (
	// modulePath captures the path without the ending of its compression, the kernel's release, and that ending.
	modulePath = regexp.MustCompile(`^((?:usr/)?lib/modules/([^/]+)/.+\.ko)(\.xz|\.gz|\.zst)?$`)
	// moduleIndex is what a depmod has left, which knew only of the extension's modules.
	moduleIndex = regexp.MustCompile(`^(usr/)?lib/modules/[^/]+/modules\.[^/]+$`)
)

func (e extension) modules() []string {
	return slices.DeleteFunc(e.files.names(), func(name string) bool { return !modulePath.MatchString(name) || !e.files[name].mode.IsRegular() })
}

// prepareModules checks, decompresses and signs the extensions' modules, and returns those of the kernel's that they need.
func (list extensions) prepareModules(k kernel, key func() (secureboot.Key, error), work string) ([]string, error) {
	own, neededBy := map[string]bool{}, map[string]extension{}
	for _, e := range list {
		maps.DeleteFunc(e.files, func(name string, _ entry) bool { return moduleIndex.MatchString(name) })
		for _, name := range e.modules() {
			needs, err := e.prepareModule(name, k, key, work)
			if err != nil {
				return nil, e.blame(err)
			}
			own[boot.ModuleName(name)] = true
			for _, need := range needs {
				neededBy[need] = e
			}
		}
	}
	maps.DeleteFunc(neededBy, func(name string, _ extension) bool { return own[name] })
	if len(neededBy) == 0 {
		return nil, nil
	}
	available, err := k.available()
	if err != nil {
		return nil, err
	}
	needed := slices.Sorted(maps.Keys(neededBy))
	for _, name := range needed {
		if available[name] == "" {
			return nil, neededBy[name].blame(fmt.Errorf("it needs the module %s, which neither the kernel nor an extension has; add it", name))
		}
	}
	return needed, nil
}

func (e extension) prepareModule(name string, k kernel, key func() (secureboot.Key, error), work string) (needs []string, err error) {
	parts := modulePath.FindStringSubmatch(name)
	plain, folder, compression := parts[1], parts[2], parts[3]
	module, err := decompress(e.files[name].data, compression)
	var info moduleInfo
	if err == nil {
		info, err = readModuleInfo(module)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("/%s is not a kernel module (%w); build it again", name, err)
	case info.release != k.release:
		return nil, fmt.Errorf("/%s was built for Linux %s, and this image has %s; build it again with the package linux-headers-%[3]s", name, info.release, k.release)
	case folder != k.release:
		return nil, fmt.Errorf("/%s lies where this kernel does not look; move it to /usr/%s/extra", name, k.modulesDir())
	}
	signer, err := key()
	if err != nil {
		return nil, err
	}
	module, err = signModule(signer, module, work)
	delete(e.files, name)
	e.files.file(plain, module)
	return info.needs, err
}

func decompress(data []byte, ending string) ([]byte, error) {
	switch ending {
	case ".xz":
		return command(data, "xz", "--decompress")
	case ".gz":
		return command(data, "gzip", "--decompress")
	case ".zst":
		return zstd.DecodeTo(nil, data)
	}
	return data, nil
}

// indexModules makes the indexes of a root cover the modules that its extensions have brought.
func (list extensions) indexModules(root tree, k kernel, work string) error {
	staged, copies := tree{}, map[string][]string{}
	for _, name := range root.names() {
		if strings.HasPrefix(name, "usr/"+k.modulesDir()+"/") && root[name].mode.IsRegular() {
			staged.add(strings.TrimPrefix(name, "usr/"), root[name])
			if modulePath.MatchString(name) {
				copies[boot.ModuleName(name)] = append(copies[boot.ModuleName(name)], "/"+name)
			}
		}
	}
	brought := false
	for _, e := range list {
		for _, name := range e.modules() {
			brought = true
			if files := copies[boot.ModuleName(name)]; len(files) > 1 {
				return e.blame(fmt.Errorf("the root would have the module %s twice, as %s; take it out of the extension, or out of the lists in images/",
					boot.ModuleName(name), strings.Join(files, " and ")))
			}
		}
	}
	if !brought {
		return nil
	}
	return inScratch(filepath.Join(work, "extension"), func(dir string) error {
		if err := k.depmod(staged, dir); err != nil {
			return err
		}
		indexes, err := filepath.Glob(filepath.Join(dir, k.modulesDir(), "modules.*"))
		for i := 0; i < len(indexes) && err == nil; i++ {
			var data []byte
			data, err = os.ReadFile(indexes[i])
			root.file(path.Join("usr", k.modulesDir(), filepath.Base(indexes[i])), data)
		}
		return err
	})
}
