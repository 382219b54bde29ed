package image

import (
	"crypto/ed25519"
	"debug/buildinfo"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/artifact/oci"
	"github.com/keelson-os/keelson/internal/boot"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/secureboot"
)

const (
	architecture  = "amd64"
	archiveSuffix = ".oci.tar"
)

// sources is what every kind of image is made from.
type sources struct {
	packages   debian
	kernel     kernel
	key        ed25519.PrivateKey
	release    artifact.Release
	extensions extensions
	// bootKey takes a moment to derive, and only a UKI needs it.
	bootKey func() (secureboot.Key, error)
}

func (b Build) sources() (s sources, err error) {
	if err := artifact.CheckVersion(b.Version); err != nil {
		return s, fmt.Errorf("%w; set VERSION to one that is", err)
	}
	if err := errors.Join(checkKernelArgs(b.KernelArgs), os.MkdirAll(b.Work, 0o755), os.MkdirAll(b.Out, 0o755)); err != nil {
		return s, err
	}
	if s.packages, err = openDebian(b.Debian); err != nil {
		return s, err
	}
	if s.kernel, err = s.packages.kernel(); err != nil {
		return s, err
	}
	if s.key, err = b.signingKey(); err != nil {
		return s, err
	}
	s.bootKey = sync.OnceValues(func() (secureboot.Key, error) { return secureboot.Derive(s.key) })
	if s.release, err = b.describe(); err != nil {
		return s, err
	}
	s.extensions, err = b.readExtensions()
	return s, err
}

// describe takes upstream's versions from the program that ships.
func (b Build) describe() (artifact.Release, error) {
	r := artifact.Release{Version: b.Version, Architecture: architecture}
	info, err := buildinfo.ReadFile(b.program(layout.Kube))
	if err != nil {
		return r, err
	}
	for _, m := range info.Deps {
		switch m.Path {
		case "k8s.io/kubernetes":
			r.Kubernetes = m.Version
		case "go.etcd.io/etcd/server/v3":
			r.Etcd = m.Version
		}
	}
	if r.Kubernetes == "" || r.Etcd == "" {
		return r, fmt.Errorf("%s lacks Kubernetes or etcd; run make build", b.program(layout.Kube))
	}
	return r, nil
}

// label adds the only two files that differ between versions and builders, so
// that neither needs a program linked again.
func (s sources) label(t tree) error {
	data, err := artifact.Installed{Release: s.release, Keys: []string{artifact.PublicKey(s.key)}, Extensions: s.extensions.record()}.Marshal()
	t.file(artifact.ReleaseFile, data)
	t.file("/usr/lib/os-release", osRelease(s.release.Version))
	return err
}

func (b Build) releaseName() string { return "keelson-" + b.Version + "-" + architecture }

// Release writes the signed archive, the disk image, the ISO and the bare root,
// each named for the version.
func (b Build) Release() error {
	s, err := b.sources()
	if err != nil {
		return err
	}
	files, err := b.rootTree(s)
	if err != nil {
		return err
	}
	folder := filepath.Join(b.Work, "release-root")
	digest, err := files.sync(folder)
	if err != nil {
		return err
	}
	name := filepath.Join(b.Out, b.releaseName())
	erofs, archive, disk, iso := name+".erofs", name+archiveSuffix, name+".qcow2", name+".iso"
	err = b.step("release", []string{digest, name}, []string{erofs, archive, disk, iso}, func() error {
		return inScratch(filepath.Join(b.Work, "disk"), func(dir string) error {
			p, err := b.writeDisk(dir, s, folder, erofs, disk)
			if err != nil {
				return err
			}
			envelope, err := s.sign(p)
			if err := errors.Join(err, b.writeISO(dir, s, p, iso)); err != nil {
				return err
			}
			return replace(archive, func(tmp string) error { return oci.Write(tmp, envelope, p.erofs, p.uki) })
		})
	})
	if err == nil {
		b.logf("%s\n%s\n%s\n%s\nSigned by %s", archive, disk, iso, erofs, artifact.PublicKey(s.key))
	}
	return err
}

// packed is a root, and the UKI that boots it.
type packed struct {
	root       boot.Root
	erofs, uki string
	// loader is signed, and set only where there is a disk.
	loader string
}

func (s sources) sign(p packed) ([]byte, error) {
	root, rootErr := oci.Measure(p.erofs)
	uki, ukiErr := oci.Measure(p.uki)
	if err := errors.Join(rootErr, ukiErr); err != nil {
		return nil, err
	}
	s.release.RootHash = hex.EncodeToString(p.root.Hash[:])
	return artifact.Sign(artifact.Statement{Release: s.release, Root: root, UKI: uki, Extensions: s.extensions.record()}, s.key)
}

// inScratch gives work an empty folder, and removes it afterwards.
func inScratch(dir string, work func(dir string) error) error {
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o755)); err != nil {
		return err
	}
	return errors.Join(work(dir), os.RemoveAll(dir))
}
