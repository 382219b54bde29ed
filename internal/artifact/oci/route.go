package oci

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// route is one place that may have an image, and the image's name there.
type route struct {
	document.Endpoint
	ref name.Reference
}

// routes returns the places to ask, in order. Options.Mirror replaces the cluster file's mirrors.
func routes(source string, o Options) (all []route, err error) {
	ref, plain, err := resolve(source, o.Mirror)
	if err != nil {
		return nil, err
	}
	own := o.Registries.Direct(ref.Context().RegistryStr())
	endpoints := []document.Endpoint{own}
	if o.Mirror == "" {
		endpoints = o.Registries.Endpoints(own.Host)
	}
	for _, e := range endpoints {
		host := e.Host
		if config.RegistryKey(host) == config.DockerHub {
			host = name.DefaultRegistry // Docker's config has the login under this name.
		}
		var options []name.Option
		if e.PlainHTTP = e.PlainHTTP || plain && e == own; e.PlainHTTP {
			options = append(options, name.Insecure)
		}
		registry, err := name.NewRegistry(host, options...)
		if err != nil {
			return nil, fmt.Errorf("%q is no registry's host", host)
		}
		repository := registry.Repo(e.Repository(ref.Context().RepositoryStr()))
		r := route{e, repository.Tag(ref.Identifier())}
		if _, pinned := ref.(name.Digest); pinned {
			r.ref = repository.Digest(ref.Identifier())
		}
		all = append(all, r)
	}
	return all, nil
}

// find connects to the first place that has the image.
func find(ctx context.Context, source string, o Options) (*registry, Info, error) {
	all, err := routes(source, o)
	for _, route := range all {
		r, failure := connect(ctx, route, o, pulling)
		if failure == nil {
			var info Info
			if info, failure = r.info(ctx); failure == nil {
				return r, info, nil
			}
			r.close()
		}
		err = errors.Join(err, failure)
	}
	return nil, Info{}, err
}
