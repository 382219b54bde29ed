package oci

import (
	"archive/tar"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/opencontainers/image-spec/specs-go"
	spec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/keelson-os/keelson/internal/artifact"
)

// Measure returns the size and digest of a file, for a statement.
func Measure(file string) (artifact.Blob, error) {
	f, err := os.Open(file)
	if err != nil {
		return artifact.Blob{}, err
	}
	hash := sha256.New()
	size, err := io.Copy(hash, f)
	return artifact.Blob{Size: size, SHA256: hex.EncodeToString(hash.Sum(nil))}, errors.Join(err, f.Close())
}

// Write makes an archive of an envelope and the two files that its statement
// describes. The same arguments give the same bytes.
func Write(file string, envelope []byte, rootFile, ukiFile string) error {
	s, err := artifact.Peek(envelope)
	if err != nil {
		return err
	}
	out, err := os.Create(file)
	if err != nil {
		return err
	}
	w := tar.NewWriter(out)
	err = writeMetadata(w, envelope, s)
	for n, source := range []string{rootFile, ukiFile} {
		if err == nil {
			err = writeLayer(w, layers(s)[n], source)
		}
	}
	if err == nil {
		err = w.Close()
	}
	if err = errors.Join(err, out.Close()); err != nil {
		return errors.Join(fmt.Errorf("write %s: %w", file, err), os.Remove(file))
	}
	return nil
}

func writeMetadata(w *tar.Writer, envelope []byte, s artifact.Statement) error {
	manifest, manifestErr := encodeManifest(envelope, s)
	entry := describe(spec.MediaTypeImageManifest, manifest)
	entry.Annotations = map[string]string{spec.AnnotationRefName: s.Release.Version}
	index, indexErr := json.Marshal(spec.Index{
		Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: spec.MediaTypeImageIndex, Manifests: []spec.Descriptor{entry},
	})
	layout, layoutErr := json.Marshal(spec.ImageLayout{Version: spec.ImageLayoutVersion})
	if err := errors.Join(manifestErr, indexErr, layoutErr); err != nil {
		return err
	}
	for _, f := range []struct {
		name string
		data []byte
	}{
		{spec.ImageIndexFile, index},
		{spec.ImageLayoutFile, layout},
		{blobPath(entry.Digest), manifest},
		{blobPath(describe(configType, envelope).Digest), envelope},
	} {
		if err := writeHeader(w, f.name, int64(len(f.data))); err != nil {
			return err
		}
		if _, err := w.Write(f.data); err != nil {
			return err
		}
	}
	return nil
}

func writeLayer(w *tar.Writer, l layer, source string) error {
	if err := writeHeader(w, blobPath(l.digest()), l.Size); err != nil {
		return err
	}
	f, err := os.Open(source)
	if err != nil {
		return err
	}
	_, err = io.Copy(w, f)
	return errors.Join(err, f.Close())
}

func writeHeader(w *tar.Writer, name string, size int64) error {
	return w.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: name, Size: size, Mode: 0o644})
}
