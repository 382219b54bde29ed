package containers

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"

	"github.com/keelson-os/keelson/internal/cluster/outside"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const orSendIt = "Or send the image from here: docker save -o FILE NAME, then --image FILE"

// findImage returns the node's copy of an image, and pulls one if there is none.
func findImage(ctx context.Context, c *client.Client, cfg *document.Config, name string, tell func(string)) (client.Image, error) {
	ref, err := reference.ParseDockerRef(name)
	if err != nil {
		return nil, fmt.Errorf("%q is no image name such as example.com/tools:v1, nor a file on your machine", name)
	}
	if image, err := c.GetImage(ctx, ref.String()); err == nil {
		return image, image.Unpack(ctx, "")
	}
	tell("pulling " + ref.String())
	found := registryHosts(cfg, reference.Domain(ref))
	for _, host := range found {
		defer host.Client.CloseIdleConnections()
	}
	hosts := func(string) ([]docker.RegistryHost, error) { return found, nil }
	image, err := c.Pull(ctx, ref.String(), client.WithPullUnpack, client.WithResolver(docker.NewResolver(docker.ResolverOptions{Hosts: hosts})))
	if err != nil {
		return nil, fmt.Errorf("the node does not have %s, and cannot pull it: %s. %s", ref, whyNotPulled(err), orSendIt)
	}
	return image, nil
}

// registryHosts returns the places that containerd would ask for a pod's image, each with its own login alone.
func registryHosts(cfg *document.Config, domain string) (hosts []docker.RegistryHost) {
	for _, e := range cfg.Registries().Endpoints(domain) {
		if _, listed := cfg.Settings.Registries[domain]; !listed && e.Host == domain && docker.IsLocalhost(domain) {
			e.PlainHTTP = true
		}
		web := &http.Client{Transport: outside.Registry(cfg, e)}
		login := docker.WithAuthCreds(func(host string) (string, string, error) {
			// A redirect may lead to another host, which may ask too.
			if host != e.Host {
				return "", "", nil
			}
			return e.Username, e.Password, nil
		})
		hosts = append(hosts, docker.RegistryHost{
			Client: web, Authorizer: docker.NewDockerAuthorizer(docker.WithAuthClient(web), login),
			Scheme: e.Scheme(), Host: e.Host, Path: path.Join("/v2", e.Prefix), Capabilities: docker.HostCapabilityPull | docker.HostCapabilityResolve,
		})
	}
	return hosts
}

func whyNotPulled(err error) string {
	switch {
	case errdefs.IsNotFound(err):
		return "the registry has no such image for this machine; check the name"
	case errors.Is(err, docker.ErrInvalidAuthorization):
		return "the registry has no such image, or wants a login; check the name, and its username under registries"
	case errors.As(err, new(*net.DNSError)):
		return "the registry's name does not resolve; see osctl doctor"
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return "the node does not trust the registry's certificate; give its ca under registries"
	case errors.Is(err, http.ErrSchemeMismatch):
		return "the registry has no TLS; if that is meant, give it plainHTTP under registries"
	case errors.As(err, new(*net.OpError)), errors.Is(err, context.DeadlineExceeded):
		return "the registry, or the proxy, cannot be reached; see osctl doctor"
	}
	return err.Error()
}
