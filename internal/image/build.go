package image

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/keelson-os/keelson/images"
	"github.com/keelson-os/keelson/internal/boot"
)

// Names in the output folder.
const (
	rootFolder    = "root"
	demoImageFile = "demo-image.tar"
	erofsFile     = "keelson-amd64.erofs"
	diskFile      = "keelson-amd64.qcow2"
	recordFile    = "keelson-amd64.json"
)

// A version goes into a file name on the EFI partition, where "+" would start a
// boot counter, and unquoted into os-release.
var versionFormat = regexp.MustCompile(`^v\d+\.\d+\.\d+(-[0-9a-z.-]+)?$`)

// Build says where the inputs are and where the results go.
type Build struct {
	// Version is the release, such as v1.2.3.
	Version string
	// Programs is the folder of the compiled programs.
	Programs string
	// Debian is the folder that hack/fetch-debian.sh wrote.
	Debian string
	// GoRoot and GoModules are Go's GOROOT and GOMODCACHE, which hold licences.
	GoRoot, GoModules string
	// Work is the folder for intermediate files, and Out that for the results.
	Work, Out string
	// Log gets a line for each slow step.
	Log io.Writer
}

// Run brings the root tree, the demo image and the notices up to date, and with
// disk also the erofs image, the disk image and their record.
func (b Build) Run(disk bool) error {
	if !versionFormat.MatchString(b.Version) {
		return fmt.Errorf("version %q is not of the form v1.2.3 or v1.2.3-rc.1; set VERSION to one that is", b.Version)
	}
	if err := errors.Join(os.MkdirAll(b.Work, 0o755), os.MkdirAll(b.Out, 0o755)); err != nil {
		return err
	}
	packages, err := openDebian(b.Debian)
	if err != nil {
		return err
	}
	k, err := packages.kernel()
	if err != nil {
		return err
	}
	modules, err := b.modules(k, "root-modules", slices.Concat(bootModules(), listItems(images.Modules)))
	if err != nil {
		return err
	}
	root, err := b.rootTree(packages, modules)
	if err != nil {
		return err
	}
	digest, err := root.sync(filepath.Join(b.Out, rootFolder))
	if err != nil {
		return err
	}
	if err := b.writeExtras(packages); err != nil || !disk {
		return err
	}
	// The notices in the root name every package's version, so the digest
	// covers the kernel and the boot loader too.
	outputs := []string{filepath.Join(b.Out, erofsFile), filepath.Join(b.Out, diskFile), filepath.Join(b.Out, recordFile)}
	return b.step("disk", []string{digest}, outputs, func() error { return b.writeDisk(packages, k) })
}

func bootModules() []string { return slices.Concat(boot.BaseModules, listItems(images.BootModules)) }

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
	return errors.Join(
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
	stampFile := filepath.Join(b.Work, name+".stamp")
	stamp := fmt.Appendf(nil, "%x\n%q\n", sha256.Sum256(self), inputs)
	missing := func(file string) bool {
		_, err := os.Stat(file)
		return err != nil
	}
	if holds(stampFile, 0o644, stamp) && !slices.ContainsFunc(outputs, missing) {
		return nil
	}
	b.logf("Building %s", name)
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
