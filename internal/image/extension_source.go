package image

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	ocilayout "github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	spec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/keelson-os/keelson/internal/artifact/oci"
)

var (
	nodePlatform = v1.Platform{OS: "linux", Architecture: architecture}

	errNoImage = errors.New("this is no whole OCI or Docker archive; write one with docker save, or skopeo copy to oci-archive:FILE, and do not compress it")
	errNotOne  = errors.New("the archive must hold exactly one image for " + nodePlatform.String() + "; save each extension to a file of its own")
)

// readExtensions returns them in an order that does not depend on how they were listed.
func (b Build) readExtensions() (list extensions, err error) {
	for source := range strings.FieldsSeq(b.Extensions) {
		e := extension{source: source}
		if _, statErr := os.Stat(source); statErr == nil {
			err = inScratch(filepath.Join(b.Work, "extension"), e.readArchive)
		} else if !strings.Contains(source, ":") {
			err = errors.New("there is no such file; name an archive, or a reference such as HOST/REPOSITORY:TAG")
		} else {
			err = e.pull()
		}
		if err != nil {
			return nil, e.blame(err)
		}
		list = append(list, e)
	}
	slices.SortFunc(list, func(a, b extension) int { return cmp.Or(cmp.Compare(a.Digest, b.Digest), cmp.Compare(a.Name, b.Name)) })
	return slices.CompactFunc(list, func(a, b extension) bool { return a.Digest == b.Digest }), nil
}

func (e *extension) pull() error {
	e.Name, _, _ = strings.Cut(strings.TrimPrefix(strings.TrimPrefix(e.source, "https://"), "http://"), "@")
	err := oci.ReadContainer(context.Background(), e.source, nodePlatform, func(image v1.Image) error { return e.read(image, image.Digest) })
	// For these two, the advice that osctl gives does not fit.
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return errors.New("the registry's certificate is not trusted; for a private CA, set SSL_CERT_FILE to its PEM file")
	}
	if refusal, ok := errors.AsType[*transport.Error](err); ok && refusal.StatusCode == http.StatusNotFound {
		return errors.New("the registry has no such image; check the name and the tag")
	}
	return err
}

func (e *extension) read(image v1.Image, identify func() (v1.Hash, error)) error {
	digest, err := identify()
	if err != nil {
		return damaged(err)
	}
	e.Digest = digest.String()
	e.files, err = flatten(image)
	return err
}

func (e *extension) readArchive(scratch string) error {
	e.Name = filepath.Base(e.source)
	if err := unpackLayout(e.source, scratch); err != nil {
		return err
	}
	index, err := ocilayout.ImageIndexFromPath(scratch)
	if err != nil {
		return e.readDockerArchive()
	}
	images, err := e.imagesIn(index)
	if err != nil {
		return damaged(err)
	}
	if len(images) != 1 {
		return errNotOne
	}
	for _, image := range images {
		err = e.read(image, image.Digest)
	}
	return err
}

// readDockerArchive records the image's ID, as that format has no manifest with a digest.
func (e *extension) readDockerArchive() error {
	open := func() (io.ReadCloser, error) { return os.Open(e.source) }
	manifest, err := tarball.LoadManifest(open)
	if err != nil {
		return errNoImage
	}
	if len(manifest) != 1 {
		return errNotOne
	}
	if tags := manifest[0].RepoTags; len(tags) > 0 {
		e.Name = tags[0]
	}
	image, err := tarball.Image(open, nil)
	if err != nil {
		return damaged(err)
	}
	return e.read(image, image.ConfigName)
}

// imagesIn returns the images that may be for a node, and takes the name that the index gives.
func (e *extension) imagesIn(index v1.ImageIndex) (map[v1.Hash]v1.Image, error) {
	manifest, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	images := map[v1.Hash]v1.Image{}
	for _, d := range manifest.Manifests {
		// The standard annotation is often only a tag.
		if name := cmp.Or(d.Annotations["io.containerd.image.name"], d.Annotations[spec.AnnotationRefName]); strings.Contains(name, "/") {
			e.Name = name
		}
		switch {
		case d.Platform != nil && !d.Platform.Satisfies(nodePlatform):
		case d.MediaType.IsIndex():
			inner, err := index.ImageIndex(d.Digest)
			if err != nil {
				return nil, err
			}
			more, err := e.imagesIn(inner)
			if err != nil {
				return nil, err
			}
			maps.Copy(images, more)
		case d.MediaType.IsImage():
			if images[d.Digest], err = index.Image(d.Digest); err != nil {
				return nil, err
			}
		}
	}
	return images, nil
}

// unpackLayout writes to dir the index and the blobs of an OCI archive, and checks each against its name.
func unpackLayout(archive, dir string) error {
	const blobs = "blobs/sha256"
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if err := os.MkdirAll(filepath.Join(dir, blobs), 0o755); err != nil {
		return err
	}
	for reader := tar.NewReader(file); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return errNoImage
		}
		name := path.Clean(header.Name)
		if name != spec.ImageIndexFile && path.Dir(name) != blobs {
			continue
		}
		if digest, err := writeHashed(filepath.Join(dir, name), reader); errors.Is(err, io.ErrUnexpectedEOF) {
			return errNoImage
		} else if err != nil {
			return err
		} else if name != spec.ImageIndexFile && digest.Hex != path.Base(name) {
			return damaged(fmt.Errorf("%s does not match its digest", name))
		}
	}
}

func writeHashed(name string, content io.Reader) (v1.Hash, error) {
	file, err := os.Create(name)
	if err != nil {
		return v1.Hash{}, err
	}
	digest, _, err := v1.SHA256(io.TeeReader(content, file))
	return digest, errors.Join(err, file.Close())
}

func damaged(cause error) error {
	return fmt.Errorf("the image is damaged or incomplete (%w); copy or build it again", cause)
}
