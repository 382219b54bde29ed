package oci

import (
	"encoding/json"
	"fmt"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	spec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/keelson-os/keelson/internal/artifact"
)

const (
	configType = "application/vnd.keelson.release.v1.dsse+json"
	rootType   = "application/vnd.keelson.root.v1.erofs"
	ukiType    = "application/vnd.keelson.uki.v1.efi"
)

// Info is what an image says about itself.
type Info struct {
	// Envelope is the signed statement, as a node wants it.
	Envelope  []byte
	Statement artifact.Statement
	// Signer is the builder's public key, as trust.imageKeys takes it.
	Signer string
}

// Size returns the number of bytes in the root and the UKI.
func (i Info) Size() int64 { return i.Statement.Root.Size + i.Statement.UKI.Size }

// layer is one of the two files that a statement names.
type layer struct {
	artifact.Blob
	name, mediaType, title string
}

func layers(s artifact.Statement) []layer {
	return []layer{{s.Root, "root", rootType, "root.erofs"}, {s.UKI, "UKI", ukiType, "uki.efi"}}
}

func (l layer) digest() digest.Digest { return digest.NewDigestFromEncoded(digest.SHA256, l.SHA256) }

func describe(mediaType string, data []byte) spec.Descriptor {
	return spec.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
}

func encodeManifest(envelope []byte, s artifact.Statement) ([]byte, error) {
	m := spec.Manifest{
		Versioned:   specs.Versioned{SchemaVersion: 2},
		MediaType:   spec.MediaTypeImageManifest,
		Config:      describe(configType, envelope),
		Annotations: map[string]string{spec.AnnotationVersion: s.Release.Version},
	}
	for _, l := range layers(s) {
		m.Layers = append(m.Layers, spec.Descriptor{
			MediaType: l.mediaType, Digest: l.digest(), Size: l.Size, Annotations: map[string]string{spec.AnnotationTitle: l.title},
		})
	}
	return json.Marshal(m)
}

// readInfo follows a manifest to its envelope, which it gets from fetch.
func readInfo(manifest []byte, fetch func(spec.Descriptor) ([]byte, error)) (Info, error) {
	var m spec.Manifest
	if json.Unmarshal(manifest, &m) != nil || m.Config.MediaType != configType || !small(m.Config) {
		return Info{}, fmt.Errorf("%w, but some other kind; name one that make image built", artifact.ErrMalformed)
	}
	envelope, err := fetch(m.Config)
	if err != nil {
		return Info{}, err
	}
	if digest.FromBytes(envelope) != m.Config.Digest {
		return Info{}, damaged("its statement does not match its digest")
	}
	info := Info{Envelope: envelope}
	if info.Signer, err = artifact.Signer(envelope); err != nil {
		return Info{}, err
	}
	if info.Statement, err = artifact.Peek(envelope); err != nil {
		return Info{}, err
	}
	want := layers(info.Statement)
	same := len(m.Layers) == len(want)
	for i := 0; same && i < len(want); i++ {
		same = m.Layers[i].Digest == want[i].digest() && m.Layers[i].Size == want[i].Size
	}
	if !same {
		return Info{}, fmt.Errorf("%w: its layers are not those that were signed; fetch or build it again", artifact.ErrAltered)
	}
	return info, nil
}

// small reports whether d is well formed, and fit to be read into memory.
func small(d spec.Descriptor) bool {
	return d.Digest.Validate() == nil && d.Size > 0 && d.Size <= artifact.MaxEnvelopeSize
}
