package oci

import (
	"context"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// ReadContainer hands read an ordinary container image of a registry, whose
// layers are fetched as they are read.
func ReadContainer(ctx context.Context, source string, platform v1.Platform, read func(v1.Image) error) error {
	to, err := routes(source, Options{})
	if err != nil {
		return err
	}
	r, err := connect(ctx, to[0], Options{}, pulling)
	if err != nil {
		return err
	}
	defer r.close()
	image, err := remote.Image(r.ref, append(r.options(ctx), remote.WithPlatform(platform))...)
	if err != nil {
		return r.explain(err)
	}
	return read(image)
}
