package oci

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/opencontainers/go-digest"
	spec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	pulling = transport.PullScope
	pushing = transport.PushScope

	// patience is how long a registry may say nothing.
	patience = time.Minute
)

// registry is a connection to one repository, logged in.
type registry struct {
	ref       name.Reference
	transport http.RoundTripper
	close     func()
	// fileLogin is set if the login is the cluster file's, and not Docker's.
	fileLogin bool
}

func connect(ctx context.Context, to route, o Options, scope string) (*registry, error) {
	ref := to.ref
	base, err := newTransport(o.CAFile, to.CA)
	if err != nil {
		return nil, err
	}
	var auth authn.Authenticator = &authn.Basic{Username: to.Username, Password: to.Password}
	if to.Username == "" {
		if auth, err = authn.Resolve(ctx, authn.DefaultKeychain, ref.Context()); err != nil {
			return nil, fmt.Errorf("read the credentials in Docker's config: %w", err)
		}
	}
	r := &registry{ref: ref, close: base.CloseIdleConnections, fileLogin: to.Username != ""}
	guard := tlsOnly{next: base, plain: to.PlainHTTP, loopback: o.CAFile+to.CA+to.Username == ""}
	if r.transport, err = transport.NewWithContext(ctx, ref.Context().Registry, auth, guard, []string{ref.Scope(scope)}); err != nil {
		r.close()
		return nil, r.explain(err)
	}
	return r, nil
}

// resolve returns the reference to ask for, and whether the user has asked for
// plain HTTP. Nothing is filled in, so a mistyped file name reaches no registry.
func resolve(source, mirror string) (ref name.Reference, plain bool, err error) {
	parse := func(text string) (name.Reference, error) {
		options := []name.Option{name.StrictValidation}
		if text, plain = strings.CutPrefix(strings.TrimPrefix(text, "https://"), "http://"); plain {
			options = append(options, name.Insecure)
		}
		return name.ParseReference(text, options...)
	}
	if ref, err = parse(source); err != nil {
		return nil, false, errors.New("this is neither a file nor a reference of the form HOST/REPOSITORY:TAG or HOST/REPOSITORY@sha256:DIGEST")
	}
	if mirror == "" {
		return ref, plain, nil
	}
	path := strings.TrimPrefix(ref.Name(), ref.Context().RegistryStr())
	if ref, err = parse(strings.TrimRight(mirror, "/") + path); err != nil {
		return nil, false, fmt.Errorf("the mirror %q is not of the form HOST[:PORT][/PREFIX], with a dot or a port in its host", mirror)
	}
	return ref, plain, nil
}

func newTransport(caFile, ca string) (*http.Transport, error) {
	t := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSHandshakeTimeout: patience, ResponseHeaderTimeout: patience}
	if caFile+ca == "" {
		return t, nil
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	roots.AppendCertsFromPEM([]byte(ca))
	t.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	if caFile == "" {
		return t, nil
	}
	certificates, err := os.ReadFile(caFile)
	if err != nil {
		return nil, fmt.Errorf("read the registry's CA: %w", err)
	}
	if !roots.AppendCertsFromPEM(certificates) {
		return nil, fmt.Errorf("%s holds no certificate; give the registry's CA in PEM form", caFile)
	}
	return t, nil
}

// tlsOnly keeps passwords off the wire. The library would fall back on plain
// HTTP for any private address whose TLS fails.
type tlsOnly struct {
	next http.RoundTripper
	// plain allows HTTP to any host, and loopback to this machine.
	plain, loopback bool
}

func (t tlsOnly) RoundTrip(request *http.Request) (*http.Response, error) {
	host := request.URL.Hostname()
	address, _ := netip.ParseAddr(host) // A name gives the zero address.
	if request.URL.Scheme == "https" || t.plain || t.loopback && (host == "localhost" || address.IsLoopback()) {
		return t.next.RoundTrip(request)
	}
	err := errors.New("plain HTTP is used only if the registry is written with http:// before it")
	if request.Body != nil {
		err = errors.Join(err, request.Body.Close())
	}
	return nil, err
}

// explain adds the next step to an error from the registry.
func (r *registry) explain(err error) error {
	host := r.ref.Context().RegistryStr()
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("the certificate of %s is not trusted; for a private CA, use --registry-ca FILE: %w", host, err)
	}
	switch status(err) {
	case http.StatusUnauthorized, http.StatusForbidden:
		if r.fileLogin {
			return fmt.Errorf("%s refused access; check its username under registries, and run osctl registry-password %s: %w", host, config.RegistryKey(host), err)
		}
		return fmt.Errorf("%[1]s refused access; put credentials in Docker's config, as docker login %[1]s does: %[2]w", host, err)
	case http.StatusNotFound:
		return fmt.Errorf("%s was not found; check the name, or upload it with osctl image push: %w", r.ref, err)
	}
	return fmt.Errorf("registry %s: %w", host, err)
}

// status returns the HTTP status behind err, or 0.
func status(err error) int {
	if refusal, ok := errors.AsType[*transport.Error](err); ok {
		return refusal.StatusCode
	}
	return 0
}

func (r *registry) options(ctx context.Context) []remote.Option {
	return []remote.Option{remote.WithContext(ctx), remote.WithTransport(r.transport)}
}

func (r *registry) info(ctx context.Context) (Info, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	manifest, err := remote.Get(r.ref, r.options(ctx)...)
	if err != nil {
		return Info{}, r.explain(err)
	}
	return readInfo(manifest.Manifest, func(d spec.Descriptor) ([]byte, error) {
		response, err := r.get(ctx, d.Digest, 0, d.Size)
		if err != nil {
			return nil, r.explain(err)
		}
		data, err := io.ReadAll(io.LimitReader(response.Body, d.Size))
		return data, errors.Join(err, response.Body.Close())
	})
}

// get asks for a blob from offset on. A registry may send all of it instead.
func (r *registry) get(ctx context.Context, d digest.Digest, offset, size int64) (*http.Response, error) {
	repository := r.ref.Context()
	// The transport puts in the scheme on which the registry answered.
	url := fmt.Sprintf("https://%s/v2/%s/blobs/%s", repository.RegistryStr(), repository.RepositoryStr(), d)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, size-1))
	}
	response, err := (&http.Client{Transport: r.transport}).Do(request)
	if err != nil {
		return nil, err
	}
	if err := transport.CheckError(response, http.StatusOK, http.StatusPartialContent); err != nil {
		return nil, errors.Join(err, response.Body.Close())
	}
	return response, nil
}
