package containers

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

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
	transport := http.DefaultTransport.(*http.Transport).Clone()
	defer transport.CloseIdleConnections()
	transport.Proxy, transport.ResponseHeaderTimeout = outside.Proxy(cfg), time.Minute
	transport.TLSClientConfig = &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: outside.Roots(cfg.Settings.Spec.ExtraCAs)}
	web := &http.Client{Transport: transport}
	hosts := docker.ConfigureDefaultRegistries(docker.WithClient(web), docker.WithPlainHTTP(docker.MatchLocalhost),
		docker.WithAuthorizer(docker.NewDockerAuthorizer(docker.WithAuthClient(web))))
	image, err := c.Pull(ctx, ref.String(), client.WithPullUnpack, client.WithResolver(docker.NewResolver(docker.ResolverOptions{Hosts: hosts})))
	if err != nil {
		return nil, fmt.Errorf("the node does not have %s, and cannot pull it: %s. %s", ref, whyNotPulled(err), orSendIt)
	}
	return image, nil
}

func whyNotPulled(err error) string {
	switch {
	case errdefs.IsNotFound(err):
		return "the registry has no such image for this machine; check the name"
	case errors.Is(err, docker.ErrInvalidAuthorization):
		return "the registry has no such image, or wants a login; check the name"
	case errors.As(err, new(*net.DNSError)):
		return "the registry's name does not resolve; see osctl doctor"
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return "the node does not trust the registry's certificate; add its CA to extraCAs"
	case errors.As(err, new(*net.OpError)), errors.Is(err, context.DeadlineExceeded):
		return "the registry, or the proxy, cannot be reached; see osctl doctor"
	}
	return err.Error()
}
