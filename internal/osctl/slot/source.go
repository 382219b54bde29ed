package slot

import (
	"context"
	"fmt"
	"sync"

	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/artifact/oci"
	upgradev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/upgrade/v1"
)

// Source is a file or a reference, of which no more is read than is needed, and
// that once. It is safe for concurrent use.
type Source struct {
	Name    string
	Options oci.Options

	mu    sync.Mutex
	info  *oci.Info
	image *oci.Image
}

// Info reads the image's signed description.
func (s *Source) Info(ctx context.Context) (oci.Info, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.info == nil {
		info, err := oci.Inspect(ctx, s.Name, s.Options)
		if err != nil {
			return info, err
		}
		s.info = &info
	}
	return *s.info, nil
}

// Open fetches and checks all of the image that Info has described.
func (s *Source) Open(ctx context.Context) (*oci.Image, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.image == nil {
		image, err := oci.Open(ctx, s.Name, s.Options)
		if err != nil {
			return nil, err
		}
		s.image = image
	}
	if s.info != nil && s.info.Statement != s.image.Statement {
		return nil, fmt.Errorf("%s was replaced while it was read; run the command again", s.Name)
	}
	return s.image, nil
}

// Close releases what Open returned. A nil Source has nothing to release.
func (s *Source) Close() {
	if s != nil && s.image != nil {
		_ = s.image.Close() // It was only read.
	}
}

// ReleaseOf converts a node's description of an image.
func ReleaseOf(r *upgradev1.Release) artifact.Release {
	return artifact.Release{Version: r.GetVersion(), Architecture: r.GetArchitecture(), RootHash: r.GetRootHash(), Kubernetes: r.GetKubernetes(), Etcd: r.GetEtcd()}
}

// Tenths returns a function that reports a transfer in steps of ten percent.
func Tenths(doing string, step func(string)) func(done, total int64) {
	return func(done, total int64) { step(fmt.Sprintf("%s: %d%%", doing, 10*done/max(total, 1)*10)) }
}
