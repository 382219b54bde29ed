package image

import (
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keelson-os/keelson/images"
	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/layout"
)

// goPrograms are the paths in the root of the programs that the Makefile builds.
var goPrograms = []string{
	layout.Init, layout.Machined, layout.Kube, layout.Deploy,
	"/usr/bin/runc", "/usr/bin/containerd-shim-runc-v2",
	layout.CNIPluginDir + "/bridge", layout.CNIPluginDir + "/host-local", layout.CNIPluginDir + "/portmap",
}

var mountPoints = []string{"/dev", "/proc", "/run", "/sys", "/tmp", layout.MetaDir, layout.StateDir, layout.EtcdDir, layout.DataDir}

var rootLinks = map[string]string{
	"/bin":   "usr/bin",
	"/lib":   "usr/lib",
	"/lib64": "usr/lib64",
	"/sbin":  "usr/sbin",

	"/usr/lib64/ld-linux-x86-64.so.2": "../lib/x86_64-linux-gnu/ld-linux-x86-64.so.2",

	"/etc/hostname":    layout.EtcDir + "/hostname",
	"/etc/hosts":       layout.EtcDir + "/hosts",
	"/etc/machine-id":  layout.EtcDir + "/machine-id",
	"/etc/resolv.conf": layout.EtcDir + "/resolv.conf",
	"/etc/mtab":        "../proc/self/mounts",
	"/etc/os-release":  "../usr/lib/os-release",

	"/usr/sbin/mount.nfs4": "mount.nfs",

	// Other CNIs install themselves at these paths.
	"/etc/cni": layout.DataDir + "/lib/keelson/etc-cni",
	"/opt":     layout.DataDir + "/opt",
}

// debianData are files that Debian's programs read. nft needs /etc/protocols
// even to parse "tcp" in a set.
var debianData = []string{"/etc/mke2fs.conf", "/etc/netconfig", "/etc/protocols", "/etc/services"}

func osRelease(version string) []byte {
	return fmt.Appendf(nil, "NAME=Keelson\nID=keelson\nVERSION_ID=%[1]s\nPRETTY_NAME=\"Keelson %[1]s\"\n", version)
}

// rootTree describes the root file system.
func (b Build) rootTree(s sources) (tree, error) {
	needed, err := s.extensions.prepareModules(s.kernel, s.bootKey, b.Work)
	if err != nil {
		return nil, err
	}
	modules, err := b.modules(s.kernel, "root-modules", slices.Concat(bootModules(), listItems(images.Modules), b.extraModules(), needed))
	if err != nil {
		return nil, err
	}
	t, err := b.ownTree(s, modules)
	if err != nil {
		return nil, err
	}
	if err := s.extensions.layInto(t); err != nil {
		return nil, err
	}
	for _, warning := range s.extensions.missingLibraries(t) {
		b.logf("Warning: %s", warning)
	}
	return t, s.extensions.indexModules(t, s.kernel, b.Work)
}

// ownTree is the root without its extensions.
func (b Build) ownTree(s sources, modules string) (tree, error) {
	t := tree{}
	for _, dir := range mountPoints {
		t.dir(dir)
	}
	// Ceph's CSI driver mounts this, and the runtime could not make it in a read-only root.
	t.dir("/etc/selinux")
	// Cilium and Longhorn look here for what the kernel can do.
	t.copy(s.kernel.config(), filepath.Join(s.kernel.dir, s.kernel.config()))
	for name, target := range rootLinks {
		t.link(name, target)
	}
	for _, name := range goPrograms {
		t.program(name, b.program(name))
	}
	if err := addOwnFiles(t); err != nil {
		return nil, err
	}
	if err := addDebian(t, s.packages); err != nil {
		return nil, err
	}
	if err := t.copyFolder("/usr", modules); err != nil {
		return nil, err
	}
	system, err := systemImage(b.program("pause"))
	if err != nil {
		return nil, err
	}
	t.file(layout.SystemImageFile, system)
	t.file(artifact.BuildTimeFile, artifact.MarshalBuildTime(time.Unix(b.Time, 0)))
	// The root's hash is what tells one image from another, and so has to cover these.
	if args := splitKernelArgs(b.KernelArgs); len(args) > 0 {
		t.file("/usr/share/keelson/kernel-args", []byte(strings.Join(args, "\n")+"\n"))
	}
	notices, err := b.notices(s.packages, goPrograms)
	if err != nil {
		return nil, err
	}
	t.file("/usr/share/keelson/"+noticesFile, notices)
	return t, s.label(t)
}

// program returns the compiled program with the last element of name.
func (b Build) program(name string) string { return filepath.Join(b.Programs, path.Base(name)) }

func addOwnFiles(t tree) error {
	root, err := fs.Sub(images.Root, "root")
	if err != nil {
		return err
	}
	return fs.WalkDir(root, ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		data, err := fs.ReadFile(root, name)
		t.file(name, data)
		return err
	})
}

func addDebian(t tree, packages debian) error {
	for _, name := range listItems(images.Programs) {
		if err := packages.addProgram(t, name); err != nil {
			return err
		}
	}
	for _, name := range debianData {
		file, err := packages.find(name)
		if err != nil {
			return err
		}
		t.copy(name, file)
	}
	bundle, err := packages.caBundle()
	t.file("/etc/ssl/certs/ca-certificates.crt", bundle)
	return err
}
