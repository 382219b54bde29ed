package oci

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/opencontainers/go-digest"
	spec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/keelson-os/keelson/internal/artifact"
)

// maxEntries bounds the memory that some other tar file can take.
const maxEntries = 1000

var errNotArchive = fmt.Errorf("%w, or its start is damaged; name the .oci.tar file that make image wrote", artifact.ErrMalformed)

// archive is an OCI image layout in a tar file, read in place.
type archive struct {
	file     *os.File
	entries  map[string]*io.SectionReader
	manifest []byte
	info     Info
}

func blobPath(d digest.Digest) string {
	return path.Join(spec.ImageBlobsDir, d.Algorithm().String(), d.Encoded())
}

func openArchive(name string) (*archive, error) {
	stat, err := os.Stat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%w; name a .oci.tar file, or a reference such as HOST/REPOSITORY:TAG", fs.ErrNotExist)
	case err != nil:
		return nil, err
	case !stat.Mode().IsRegular():
		return nil, errors.New("this is not a regular file; name the .oci.tar file that make image wrote")
	}
	a := &archive{entries: map[string]*io.SectionReader{}}
	if a.file, err = os.Open(name); err != nil {
		return nil, err
	}
	if err = a.scan(); err == nil {
		err = a.readManifest()
	}
	if err == nil {
		a.info, err = readInfo(a.manifest, a.smallBlob)
	}
	if err != nil {
		return nil, errors.Join(err, a.file.Close())
	}
	return a, nil
}

// scan notes where each file lies.
func (a *archive) scan() error {
	reader := tar.NewReader(a.file)
	for n := range maxEntries {
		header, err := reader.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case n == 0 && (errors.Is(err, tar.ErrHeader) || errors.Is(err, io.ErrUnexpectedEOF)):
			return errNotArchive
		case errors.Is(err, io.ErrUnexpectedEOF):
			return fmt.Errorf("%w: the file ends too early; copy or build it again", ErrTruncated)
		case errors.Is(err, tar.ErrHeader):
			return damaged("a tar header cannot be read")
		case err != nil:
			return err
		}
		start, err := a.file.Seek(0, io.SeekCurrent)
		if err != nil {
			return err
		}
		if header.Typeflag == tar.TypeReg {
			a.entries[path.Clean(header.Name)] = io.NewSectionReader(a.file, start, header.Size)
		}
	}
	return errNotArchive
}

func (a *archive) readManifest() error {
	entry, ok := a.entries[spec.ImageIndexFile]
	if !ok {
		return errNotArchive
	}
	var index spec.Index
	if json.NewDecoder(io.LimitReader(entry, artifact.MaxEnvelopeSize)).Decode(&index) != nil {
		return damaged("its index cannot be read")
	}
	if len(index.Manifests) != 1 || !small(index.Manifests[0]) {
		return errNotArchive
	}
	var err error
	if a.manifest, err = a.smallBlob(index.Manifests[0]); err == nil && digest.FromBytes(a.manifest) != index.Manifests[0].Digest {
		return damaged("its manifest does not match its digest")
	}
	return err
}

func (a *archive) blob(d digest.Digest, size int64) (*io.SectionReader, error) {
	entry, ok := a.entries[blobPath(d)]
	if !ok {
		return nil, fmt.Errorf("%w or damaged: it lacks %s; copy or build it again", ErrTruncated, d)
	}
	if entry.Size() != size {
		return nil, damaged(fmt.Sprintf("%s has %d bytes instead of %d", d, entry.Size(), size))
	}
	return io.NewSectionReader(entry, 0, size), nil
}

func (a *archive) smallBlob(d spec.Descriptor) ([]byte, error) {
	blob, err := a.blob(d.Digest, d.Size)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(blob)
}

// load fills in the image from a file, and returns its manifest.
func (i *Image) load(ctx context.Context, name string) ([]byte, error) {
	a, err := openArchive(name)
	if err != nil {
		return nil, err
	}
	i.Info, i.closers = a.info, append(i.closers, a.file.Close)
	for _, l := range layers(i.Statement) {
		part, err := a.blob(l.digest(), l.Size)
		if err != nil {
			return nil, err
		}
		if err := l.check(ctx, part); err != nil {
			return nil, err
		}
		i.parts = append(i.parts, part)
	}
	return a.manifest, nil
}
