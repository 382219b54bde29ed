package image

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/images"
	"github.com/keelson-os/keelson/internal/boot"
)

// Names in the output folder.
const (
	rootFolder    = "root"
	demoImageFile = "demo-image.tar"
	erofsFile     = "keelson-amd64.erofs"
	diskFile      = "keelson-amd64.qcow2"
	isoFile       = "keelson-amd64.iso"
	recordFile    = "keelson-amd64.json"
)

// keyRecordFile, in the work folder, holds the path of the last build's key. A
// test that runs under sudo has another home, and would not find it otherwise.
const keyRecordFile = "signing-key.path"

// Build says where the inputs are and where the results go.
type Build struct {
	// Version is the release, such as v1.2.3.
	Version string
	// Time is the root's build time, in seconds since 1970. A variant keeps that of its base.
	Time int64
	// Programs is the folder of the compiled programs.
	Programs string
	// Debian is the folder that hack/fetch-debian.sh wrote.
	Debian string
	// GoRoot and GoModules are Go's GOROOT and GOMODCACHE, which hold licences.
	GoRoot, GoModules string
	// Work is the folder for intermediate files, and Out that for the results.
	Work, Out string
	// SigningKey is the file of the builder's key, which is made if it is
	// missing. The default is keelson/signing-key in the user's config folder.
	SigningKey string
	// KernelArgs go on the command line in the UKI, and KernelModules in the root. Both are lists with spaces between.
	KernelArgs, KernelModules string
	// Extensions are OCI images to lay into the root: archives or references, with spaces between.
	Extensions string
	// Log gets a line for each slow step.
	Log io.Writer

	// base is the root tree that Variant starts from.
	base string
}

// Run brings the root tree, the demo image, the notices and the SBOM up to date, and with
// disk also the erofs image, the disk image, the ISO and their record.
func (b Build) Run(disk bool) error {
	s, err := b.sources()
	if err != nil {
		return err
	}
	root, err := b.rootTree(s)
	if err != nil {
		return err
	}
	digest, err := root.sync(filepath.Join(b.Out, rootFolder))
	if err != nil {
		return err
	}
	if err := b.writeExtras(s.packages); err != nil || !disk {
		return err
	}
	keyFile, err := b.keyFile()
	if err != nil {
		return err
	}
	if err := place(filepath.Join(b.Work, keyRecordFile), 0o644, []byte(keyFile)); err != nil {
		return err
	}
	// The notices in the root name every package's version, so the digest
	// covers the kernel and the boot loader too.
	outputs := []string{filepath.Join(b.Out, erofsFile), filepath.Join(b.Out, diskFile), filepath.Join(b.Out, isoFile), filepath.Join(b.Out, recordFile)}
	return b.step("disk", []string{digest}, outputs, func() error {
		return inScratch(filepath.Join(b.Work, "disk"), func(dir string) error { return b.writeDefault(dir, s) })
	})
}

func bootModules() []string {
	return slices.Concat(boot.BaseModules, boot.MediumModules, listItems(images.BootModules))
}

func (b Build) extraModules() []string {
	return strings.Fields(strings.NewReplacer("-", "_", ",", " ").Replace(b.KernelModules))
}

// modules returns a folder from stageModules.
func (b Build) modules(k kernel, name string, patterns []string) (string, error) {
	dir := filepath.Join(b.Work, name)
	inputs := append([]string{k.name, k.version}, patterns...)
	return dir, b.step(name, inputs, []string{dir}, func() error { return k.stageModules(dir, patterns) })
}

func (b Build) writeExtras(packages debian) error {
	demo, err := demoImage(packages)
	if err != nil {
		return err
	}
	notices, err := b.notices(packages, append([]string{"osctl", "kubectl"}, goPrograms...))
	if err != nil {
		return err
	}
	sbom, err := b.sbom(packages, append([]string{"osctl"}, goPrograms...))
	if err != nil {
		return err
	}
	return errors.Join(
		place(filepath.Join(b.Out, sbomFile), 0o644, sbom),
		place(filepath.Join(b.Out, demoImageFile), 0o644, demo),
		place(filepath.Join(b.Out, noticesFile), 0o644, notices))
}

// step calls work, unless its outputs exist and this very program last made them
// from the same inputs. File times would not do: the go command touches the
// programs that it finds up to date.
func (b Build) step(name string, inputs, outputs []string, work func() error) error {
	self, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return err
	}
	return b.unlessStamped(b.stampFile(name), fmt.Appendf(nil, "%x\n%q\n", sha256.Sum256(self), inputs), outputs, work)
}

func (b Build) stampFile(name string) string { return filepath.Join(b.Work, name+".stamp") }

func (b Build) unlessStamped(stampFile string, stamp []byte, outputs []string, work func() error) error {
	missing := func(file string) bool {
		_, err := os.Stat(file)
		return err != nil
	}
	if holds(stampFile, 0o644, stamp) && !slices.ContainsFunc(outputs, missing) {
		return nil
	}
	b.logf("Building %s", strings.TrimSuffix(filepath.Base(stampFile), ".stamp"))
	if err := os.RemoveAll(stampFile); err != nil {
		return err
	}
	if err := work(); err != nil {
		return err
	}
	return place(stampFile, 0o644, stamp)
}

func (b Build) logf(format string, args ...any) {
	_, _ = fmt.Fprintf(b.Log, format+"\n", args...) // Progress is not worth failing for.
}
