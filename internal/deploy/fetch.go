package deploy

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"go.yaml.in/yaml/v3"
	"helm.sh/helm/v4/pkg/registry"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const (
	fetchTimeout = 5 * time.Minute
	// maxDownload allows for the index of a large repository.
	maxDownload = 64 << 20
)

// fetch returns a chart's archive.
func fetch(ctx context.Context, registries document.Registries, c config.Chart) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	if c.Repository != "" {
		return fromRepository(ctx, registries, c)
	}
	reference := c.Chart
	if c.Version != "" {
		reference += ":" + c.Version
	}
	return fromRegistry(ctx, registries, reference)
}

// fromRegistry asks the mirrors in order, and then the registry.
func fromRegistry(ctx context.Context, registries document.Registries, reference string) ([]byte, error) {
	host, chart, _ := strings.Cut(strings.TrimPrefix(reference, config.OCIScheme), "/")
	var reasons []string
	var cause error
	for _, endpoint := range registries.Endpoints(host) {
		s := newServer(ctx, endpoint)
		archive, err := s.pull(endpoint.Repository(chart))
		if err == nil {
			return archive, nil
		}
		if err = s.explain(err, chart); passing(err) {
			cause = err
		}
		reasons = append(reasons, err.Error())
	}
	return nil, worded{strings.Join(reasons, "; and "), cause}
}

// index is as much of a repository's index.yaml as finds a chart.
type index struct {
	Entries map[string][]struct {
		Version string   `yaml:"version"`
		Digest  string   `yaml:"digest"`
		URLs    []string `yaml:"urls"`
	} `yaml:"entries"`
}

func fromRepository(ctx context.Context, registries document.Registries, c config.Chart) ([]byte, error) {
	base, err := url.Parse(c.Repository)
	if err != nil {
		return nil, err
	}
	base = base.JoinPath("index.yaml")
	data, err := download(ctx, registries, base)
	if err != nil {
		return nil, err
	}
	var listed index
	if yaml.Unmarshal(data, &listed) != nil || listed.Entries == nil {
		return nil, fmt.Errorf("%s is not the index of a chart repository; check the repository's URL", base)
	}
	for _, entry := range listed.Entries[c.Chart] {
		if strings.TrimPrefix(entry.Version, "v") == strings.TrimPrefix(c.Version, "v") && len(entry.URLs) > 0 {
			return fromEntry(ctx, registries, base, entry.URLs[0], entry.Digest)
		}
	}
	if entries := listed.Entries[c.Chart]; len(entries) > 0 {
		return nil, fmt.Errorf("%s has no version %s of %s; the first that it lists is %s", c.Repository, c.Version, c.Chart, entries[0].Version)
	}
	return nil, fmt.Errorf("%s has no chart %s; check its name", c.Repository, c.Chart)
}

func fromEntry(ctx context.Context, registries document.Registries, base *url.URL, location, digest string) ([]byte, error) {
	if strings.HasPrefix(location, config.OCIScheme) {
		return fromRegistry(ctx, registries, location)
	}
	address, err := base.Parse(location)
	if err != nil {
		return nil, fmt.Errorf("%s gives the chart no valid URL", base)
	}
	archive, err := download(ctx, registries, address)
	if err == nil && digest != "" && strings.TrimPrefix(digest, "sha256:") != fmt.Sprintf("%x", sha256.Sum256(archive)) {
		return nil, fmt.Errorf("%s does not have the digest that %s gives it; have the repository's owner mend that", address, base)
	}
	return archive, err
}

func download(ctx context.Context, registries document.Registries, address *url.URL) ([]byte, error) {
	s := newServer(ctx, registries.Direct(address.Host))
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, err
	}
	response, err := (&http.Client{Transport: roundTripper(s.withLogin)}).Do(request)
	if err != nil {
		return nil, s.explain(err, address.Path)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, s.explain(errors.New(response.Status), address.Path)
	}
	data, err := io.ReadAll(io.LimitReader(response.Body, maxDownload+1))
	if err != nil {
		return nil, s.explain(err, address.Path)
	}
	if len(data) > maxDownload {
		return nil, fmt.Errorf("%s is larger than %d MiB", address, maxDownload>>20)
	}
	return data, nil
}

// server is one registry or repository. The process's environment has the node's proxy and extra CAs.
type server struct {
	document.Endpoint
	transport roundTripper
	// status is that of the last answer.
	status atomic.Int64
}

func newServer(ctx context.Context, endpoint document.Endpoint) *server {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	roots.AppendCertsFromPEM([]byte(endpoint.CA))
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: 15 * time.Second}).DialContext, DisableKeepAlives: true,
		TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots}, TLSHandshakeTimeout: 30 * time.Second, ResponseHeaderTimeout: time.Minute,
	}
	s := &server{Endpoint: endpoint}
	// Helm's client takes no context.
	s.transport = func(request *http.Request) (*http.Response, error) {
		response, err := transport.RoundTrip(request.WithContext(ctx))
		if s.status.Store(0); err == nil {
			s.status.Store(int64(response.StatusCode))
		}
		return response, err
	}
	return s
}

// withLogin sends the password to its own host alone, and in the clear only if the cluster file says so.
func (s *server) withLogin(request *http.Request) (*http.Response, error) {
	if s.Username != "" && strings.EqualFold(request.URL.Host, s.Host) && (request.URL.Scheme == "https" || s.PlainHTTP) {
		request = request.Clone(request.Context())
		request.SetBasicAuth(s.Username, s.Password)
	}
	return s.transport(request)
}

func (s *server) pull(chart string) ([]byte, error) {
	options := []registry.ClientOption{
		registry.ClientOptHTTPClient(&http.Client{Transport: s.transport}),
		registry.ClientOptBasicAuthForHost(s.Host, s.Username, s.Password),
	}
	if s.PlainHTTP {
		options = append(options, registry.ClientOptPlainHTTP())
	}
	client, err := registry.NewClient(options...)
	if err != nil {
		return nil, err
	}
	pulled, err := client.Pull(s.Host + "/" + chart)
	if err != nil {
		return nil, err
	}
	return pulled.Chart.Data, nil
}

// explain says why the server did not give what was asked for, and what to do.
func (s *server) explain(err error, what string) error {
	say := func(format string, args ...any) error {
		return worded{text: s.Host + " " + fmt.Sprintf(format, args...)}
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, plain := errors.AsType[tls.RecordHeaderError](err)
	status := s.status.Load()
	refused := status == http.StatusUnauthorized || status == http.StatusForbidden
	switch {
	case untrusted:
		return say("has a certificate that the node does not trust for that name; give its ca under registries, or check the name")
	case plain, errors.Is(err, http.ErrSchemeMismatch):
		return say("does not speak TLS; set plainHTTP: true for it under registries")
	case refused && s.Username == "":
		return say("wants a login for %s; give it a username under registries, and run: osctl registry-password %s", what, s.Host)
	case refused:
		return say("refuses %s to the user %s; check the name, or run: osctl registry-password %s", what, s.Username, s.Host)
	case status == http.StatusNotFound:
		return say("has no %s; check the name and the version", what)
	case status == http.StatusTooManyRequests, status >= http.StatusInternalServerError:
		return worded{fmt.Sprintf("%s cannot serve %s now (status %d)", s.Host, what, status), io.ErrUnexpectedEOF}
	}
	if cause, ok := errors.AsType[*url.Error](err); ok {
		return worded{fmt.Sprintf("%s cannot be reached: %v", s.Host, cause.Err), err}
	}
	return worded{fmt.Sprintf("%s gives no chart for %s: %v", s.Host, what, err), err}
}
