package harness

import (
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// RegistryOptions says what registry to serve.
type RegistryOptions struct {
	Port int
	// Username has the registry ask for a password, which is made up.
	Username string
	// Tokens has it trade the password for a token, as most public ones do.
	Tokens    bool
	PlainHTTP bool
}

// Registry is an OCI registry on the gateway of a cluster in namespaces.
type Registry struct {
	RegistryOptions
	// Host has the port. CA is in PEM.
	Host, CA, Password string

	c     *Cluster
	store http.Handler
	token string

	mu       sync.Mutex
	requests []RegistryRequest
}

// RegistryRequest is what a client has asked for, and the password that it sent.
type RegistryRequest struct{ Path, Password string }

// ServeRegistry serves an empty registry until the test ends.
func (c *Cluster) ServeRegistry(o RegistryOptions) *Registry {
	c.t.Helper()
	quiet := log.New(io.Discard, "", 0)
	r := &Registry{RegistryOptions: o, Host: gateway + ":" + strconv.Itoa(o.Port), c: c, store: registry.New(registry.Logger(quiet)), token: rand.Text()}
	if o.Username != "" {
		r.Password = rand.Text() + `@:/%"\`
	}
	listener := c.listenOnGateway(r.Host)
	if !o.PlainHTTP {
		ca, key := SelfSigned(c.t, gateway)
		pair, err := tls.X509KeyPair([]byte(ca), []byte(key))
		c.Must(err)
		r.CA, listener = ca, tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{pair}})
	}
	server := &http.Server{Handler: http.HandlerFunc(r.serve), ErrorLog: quiet, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // It ends with the test.
	c.t.Cleanup(func() { _ = server.Close() })
	return r
}

func (r *Registry) serve(w http.ResponseWriter, request *http.Request) {
	user, password, _ := request.BasicAuth()
	if request.Method == http.MethodPost && request.URL.Path == "/token" {
		user, password = request.PostFormValue("username"), request.PostFormValue("password")
	}
	r.mu.Lock()
	r.requests = append(r.requests, RegistryRequest{request.URL.Path, password})
	r.mu.Unlock()
	known, challenge := user == r.Username && password == r.Password, `Basic realm="test"`
	if r.Tokens {
		if request.URL.Path == "/token" && known {
			_, _ = fmt.Fprintf(w, `{"token": %q, "access_token": %[1]q}`, r.token)
			return
		}
		scheme := map[bool]string{false: "https", true: "http"}[r.PlainHTTP]
		known, challenge = request.Header.Get("Authorization") == "Bearer "+r.token, fmt.Sprintf(`Bearer realm="%s://%s/token",service="test"`, scheme, r.Host)
	}
	if r.Username != "" && !known {
		w.Header().Set("WWW-Authenticate", challenge)
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	r.store.ServeHTTP(w, request)
}

// Requests returns those that have come from the network so far.
func (r *Registry) Requests() []RegistryRequest {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.requests)
}

// Asked reports whether any request's path has held the words.
func (r *Registry) Asked(words string) bool {
	return slices.ContainsFunc(r.Requests(), func(request RegistryRequest) bool { return strings.Contains(request.Path, words) })
}

// UseRegistry puts a registry in the cluster file and its password in secrets.age, and applies nothing.
func (c *Cluster) UseRegistry(r *Registry) {
	c.t.Helper()
	c.EditRegistry(r.Host, func(entry *config.Registry) {
		entry.Username, entry.CA, entry.PlainHTTP = r.Username, r.CA, r.PlainHTTP
	})
	if r.Username == "" {
		return
	}
	if _, stderr, code := c.OsctlWithInput(r.Password, "registry-password", r.Host); code != 0 {
		c.t.Fatalf("osctl registry-password: %s", stderr)
	}
}

// EditRegistry changes or adds a host under registries, and applies nothing.
func (c *Cluster) EditRegistry(host string, change func(*config.Registry)) {
	c.t.Helper()
	c.Edit(func(file *config.Cluster) {
		entry := file.Registries[host]
		if change(&entry); file.Registries == nil {
			file.Registries = map[string]config.Registry{}
		}
		file.Registries[host] = entry
	})
}

// Push stores an image as REPOSITORY:TAG, and returns its whole name.
func (r *Registry) Push(repositoryAndTag string, image v1.Image) string {
	r.c.t.Helper()
	tag, err := name.NewTag(r.Host + "/" + repositoryAndTag)
	r.c.Must(err)
	r.c.Must(remote.Write(tag, image, remote.WithTransport(inProcess{r.store})))
	return tag.String()
}

// PushDemo is Push for DemoVariant(repositoryAndTag).
func (r *Registry) PushDemo(repositoryAndTag string) string {
	r.c.t.Helper()
	return r.Push(repositoryAndTag, r.c.DemoVariant(repositoryAndTag))
}

// DemoVariant returns the demo image with $VARIANT set, which gives it an ID of its own.
func (c *Cluster) DemoVariant(variant string) v1.Image {
	c.t.Helper()
	demo, err := tarball.ImageFromPath(Artifact(c.t, "demo-image.tar"), nil)
	c.Must(err)
	file, err := demo.ConfigFile()
	c.Must(err)
	settings := *file.Config.DeepCopy()
	settings.Env = append(settings.Env, "VARIANT="+variant)
	image, err := mutate.Config(demo, settings)
	c.Must(err)
	return image
}

// PushChart stores a packed chart as helm push does, and returns its oci:// URL without the version.
func (r *Registry) PushChart(repository, version string, packed []byte) string {
	r.c.t.Helper()
	image, err := mutate.AppendLayers(mutate.MediaType(empty.Image, types.OCIManifestSchema1), static.NewLayer(packed, "application/vnd.cncf.helm.chart.content.v1.tar+gzip"))
	r.c.Must(err)
	manifest, err := image.Manifest()
	r.c.Must(err)
	metadata := static.NewLayer(fmt.Appendf(nil, `{"apiVersion": "v2", "name": %q, "version": %q}`, repository[strings.LastIndex(repository, "/")+1:], version), "application/vnd.cncf.helm.config.v1+json")
	manifest.Config.MediaType, _ = metadata.MediaType() // A static layer knows all three.
	manifest.Config.Digest, _ = metadata.Digest()
	manifest.Config.Size, _ = metadata.Size()
	tag, err := name.NewTag(r.Host + "/" + repository + ":" + version)
	r.c.Must(err)
	direct := remote.WithTransport(inProcess{r.store})
	for _, blob := range []v1.Layer{metadata, static.NewLayer(packed, "")} {
		r.c.Must(remote.WriteLayer(tag.Context(), blob, direct))
	}
	r.c.Must(remote.Put(tag, rawManifest{manifest}, direct))
	return "oci://" + tag.Context().String()
}

type rawManifest struct{ manifest *v1.Manifest }

func (m rawManifest) RawManifest() ([]byte, error)        { return json.Marshal(m.manifest) }
func (m rawManifest) MediaType() (types.MediaType, error) { return types.OCIManifestSchema1, nil }
