package artifact

import (
	"encoding/json"
	"fmt"
	"regexp"
)

// maxBlobSize is far above any slot, and keeps sums of sizes from overflowing.
const maxBlobSize = 1 << 40

var (
	sha256Format       = regexp.MustCompile(`^[0-9a-f]{64}$`)
	architectureFormat = regexp.MustCompile(`^[0-9a-z]{1,16}$`)
)

// Statement is what a builder signs.
type Statement struct {
	Format  int     `json:"format"`
	Release Release `json:"release"`
	// Root is the erofs image with its hash tree, as it is written to a slot.
	Root Blob `json:"root"`
	UKI  Blob `json:"uki"`
	// Extensions are those in the root.
	Extensions Extensions `json:"extensions,omitempty"`
}

// Blob identifies a file's content.
type Blob struct {
	Size int64 `json:"size"`
	// SHA256 is in lower-case hex, with no prefix.
	SHA256 string `json:"sha256"`
}

func decodeStatement(payload []byte) (Statement, error) {
	// Another format may give the other fields other types.
	var header struct {
		Format int `json:"format"`
	}
	if json.Unmarshal(payload, &header) == nil && header.Format > Format {
		return Statement{}, fmt.Errorf("the image has format %d, and this release reads format %d; upgrade to a release in between first", header.Format, Format)
	}
	var s Statement
	err := json.Unmarshal(payload, &s)
	if err == nil {
		err = s.check()
	}
	if err != nil {
		return Statement{}, fmt.Errorf("%w: %w; build it with make image", ErrMalformed, err)
	}
	return s, nil
}

// check makes the fields safe to use in file names and to print.
func (s Statement) check() error {
	r := s.Release
	switch {
	case s.Format != Format:
		return fmt.Errorf("its format is %d", s.Format)
	case !architectureFormat.MatchString(r.Architecture):
		return fmt.Errorf("%.80q is not an architecture", r.Architecture)
	case !sha256Format.MatchString(r.RootHash):
		return fmt.Errorf("the root hash %.80q is not a SHA-256 hash", r.RootHash)
	case !extensionsFormat.MatchString(string(s.Extensions)):
		return fmt.Errorf("%.80q is not a list of extensions", s.Extensions)
	}
	for _, b := range []Blob{s.Root, s.UKI} {
		if b.Size <= 0 || b.Size > maxBlobSize || !sha256Format.MatchString(b.SHA256) {
			return fmt.Errorf("no file has size %d and SHA-256 hash %.80q", b.Size, b.SHA256)
		}
	}
	for _, version := range []string{r.Kubernetes, r.Etcd} {
		if _, err := parseSeries(version); err != nil {
			return err
		}
	}
	return CheckVersion(r.Version)
}
