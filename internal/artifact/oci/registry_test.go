package oci

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	inprocess "github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// server is a real registry on loopback, whose downloads of the root can go wrong.
type server struct {
	fixture
	host, ref string
	options   Options
	registry  http.Handler
	rootPath  string

	mu    sync.Mutex
	fault fault
	// ranges has the Range header of each request for the root.
	ranges []string
}

type fault struct {
	// cuts says after how many bytes each of the next answers ends.
	cuts                 []int
	ignoreRange, corrupt bool
}

// newServer starts a registry. A private one has its own CA and wants a password.
func newServer(t *testing.T, private bool) *server {
	quiet := log.New(io.Discard, "", 0)
	s := &server{fixture: newFixture(t), registry: inprocess.New(inprocess.Logger(quiet)), options: Options{CacheDir: t.TempDir()}}
	s.rootPath = "/blobs/sha256:" + must(Measure(s.root)).SHA256
	web := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch user, password, _ := r.BasicAuth(); {
		case private && user+":"+password != "ada:right":
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		case r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, s.rootPath):
			s.serveRoot(w, r)
		default:
			s.registry.ServeHTTP(w, r)
		}
	}))
	web.Config.ErrorLog = quiet
	t.Cleanup(web.Close)
	if private {
		web.StartTLS()
		s.options.CAFile = filepath.Join(t.TempDir(), "ca.pem")
		check(os.WriteFile(s.options.CAFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: web.Certificate().Raw}), 0o600))
	} else {
		web.Start()
	}
	s.host = web.Listener.Addr().String()
	s.ref = s.host + "/os/keelson:v1.2.3"
	s.login(t, "right")
	check(Push(t.Context(), s.file, s.ref, s.options))
	return s
}

func (s *server) login(t *testing.T, password string) {
	dir := t.TempDir()
	t.Setenv("DOCKER_CONFIG", dir)
	check(os.WriteFile(filepath.Join(dir, "config.json"), fmt.Appendf(nil, `{"auths":{%q:{"username":"ada","password":%q}}}`, s.host, password), 0o600))
}

func (s *server) serveRoot(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ranges = append(s.ranges, r.Header.Get("Range"))
	if s.fault.ignoreRange {
		r.Header.Del("Range")
	}
	answer := httptest.NewRecorder()
	s.registry.ServeHTTP(answer, r)
	body := answer.Body.Bytes()
	if s.fault.corrupt {
		body[0] ^= 1
	}
	if len(s.fault.cuts) > 0 {
		// Sending less than Content-Length makes the server drop the connection.
		body, s.fault.cuts = body[:s.fault.cuts[0]], s.fault.cuts[1:]
	}
	maps.Copy(w.Header(), answer.Header())
	w.WriteHeader(answer.Code)
	_, _ = w.Write(body)
}

// pull opens the image under a fault, and checks at which offsets the root was asked for.
func (s *server) pull(t *testing.T, f fault, offsets ...int) error {
	t.Helper()
	s.mu.Lock()
	s.fault, s.ranges = f, nil
	s.mu.Unlock()
	err := s.open(t, s.ref, s.options)
	want := make([]string, len(offsets))
	for i, offset := range offsets {
		if offset > 0 {
			want[i] = fmt.Sprintf("bytes=%d-%d", offset, rootSize-1)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.ranges, want) {
		t.Errorf("asked for %q, want %q", s.ranges, want)
	}
	return err
}

func TestPrivateRegistry(t *testing.T) {
	s := newServer(t, true)
	if info := must(Inspect(t.Context(), s.ref, s.options)); info.Statement.Release.Version != "v1.2.3" || len(must(os.ReadDir(s.options.CacheDir))) > 0 {
		t.Errorf("inspecting gave %+v, or pulled a layer", info.Statement)
	}
	var done, total int64
	s.options.Progress = func(d, t int64) { done, total = d, t }
	check(s.pull(t, fault{}, 0))
	if done != rootSize+ukiSize || total != done {
		t.Errorf("progress ended at %d of %d", done, total)
	}
	check(s.pull(t, fault{}))

	wantError(t, s.open(t, s.ref+"-other", s.options), "was not found")
	wantError(t, s.open(t, s.ref, Options{}), "--registry-ca")
	wantError(t, s.open(t, s.ref, Options{CAFile: s.uki}), "holds no certificate")
	s.login(t, "wrong")
	wantError(t, s.open(t, s.ref, s.options), "docker login "+s.host)
	wantError(t, Push(t.Context(), s.file, s.ref, s.options), "docker login "+s.host)
}

func TestMirrorStandsInForTheRegistry(t *testing.T) {
	s := newServer(t, true)
	origin := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the origin was asked") }))
	defer origin.Close()
	host := origin.Listener.Addr().String()
	manifest := must(encodeManifest(s.envelope, must(Inspect(t.Context(), s.file, Options{})).Statement))
	for mirror, ref := range map[string]string{
		s.host:              host + "/os/keelson:v1.2.3",
		s.host + "/os/":     host + "/keelson:v1.2.3",
		"https://" + s.host: host + "/os/keelson@" + describe("", manifest).Digest.String(),
	} {
		if err := s.open(t, ref, Options{Mirror: mirror, CAFile: s.options.CAFile}); err != nil {
			t.Errorf("%s: %v", mirror, err)
		}
	}
	_, _, err := resolve(s.ref, "a b")
	wantError(t, err, "HOST[:PORT][/PREFIX]")
}

func TestCutTransferResumes(t *testing.T) {
	check(newServer(t, true).pull(t, fault{cuts: []int{100_000, 0, 1}}, 0, 100_000, 100_000, 100_001))
}

func TestRegistryWithoutRangesStartsAgain(t *testing.T) {
	check(newServer(t, false).pull(t, fault{cuts: []int{100_000}, ignoreRange: true}, 0, 100_000))
}

func TestNextPullGoesOnFromOneThatGaveUp(t *testing.T) {
	s := newServer(t, false)
	wantError(t, s.pull(t, fault{cuts: []int{7, 0, 0, 0, 0}}, 0, 7, 7, 7, 7), "stopped at byte 7")
	check(s.pull(t, fault{}, 7))
}

func TestCancelledPullEnds(t *testing.T) {
	s := newServer(t, false)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := Open(ctx, s.ref, Options{Progress: func(int64, int64) { cancel() }}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestDamageDoesNotStayInTheCache(t *testing.T) {
	s := newServer(t, false)
	wantError(t, s.pull(t, fault{corrupt: true}, 0), "is damaged")
	check(s.pull(t, fault{}, 0))
	check(os.WriteFile(filepath.Join(s.options.CacheDir, cachePrefix+must(Measure(s.root)).SHA256), []byte("wrong"), 0o600))
	check(s.pull(t, fault{}, 5, 0))
}

func TestOnlyOldLayersLeaveTheCache(t *testing.T) {
	s := newServer(t, false)
	for _, file := range []string{cachePrefix + "old", "notes"} {
		file = filepath.Join(s.options.CacheDir, file)
		check(errors.Join(os.WriteFile(file, nil, 0o600), os.Chtimes(file, time.Time{}, time.Now().Add(-2*cacheLife))))
	}
	check(s.pull(t, fault{}, 0))
	if left := must(os.ReadDir(s.options.CacheDir)); len(left) != 3 || left[0].Name() != "notes" {
		t.Errorf("the cache holds %v", left)
	}
}

func TestPullsShareACache(t *testing.T) {
	s := newServer(t, false)
	var pulls sync.WaitGroup
	for range 4 {
		pulls.Go(func() {
			if err := s.open(t, s.ref, s.options); err != nil {
				t.Error(err)
			}
		})
	}
	pulls.Wait()
}

func TestOtherImagesAreRefused(t *testing.T) {
	s := newServer(t, false)
	check(remote.Write(must(name.ParseReference(s.ref)), empty.Image))
	wantError(t, s.open(t, s.ref, s.options), "not a Keelson image")

	other := must(Inspect(t.Context(), s.file, Options{})).Statement
	other.Root, other.UKI = other.UKI, other.Root
	check(remote.Put(must(name.ParseReference(s.ref)), rawManifest(must(encodeManifest(s.envelope, other)))))
	wantError(t, s.open(t, s.ref, s.options), "not those that were signed")

	check(os.Truncate(s.file, rootSize))
	wantError(t, Push(t.Context(), s.file, s.ref, s.options), "is truncated")
}

// noNetwork answers every request itself.
type noNetwork struct{}

func (noNetwork) RoundTrip(*http.Request) (*http.Response, error) {
	return nil, errors.New("let through")
}

func TestPlainHTTPMustBeAskedFor(t *testing.T) {
	for _, c := range []struct {
		guard     tlsOnly
		url, want string
	}{
		{tlsOnly{noNetwork{}, false, true}, "http://10.0.0.1/v2/", "http:// before it"},
		{tlsOnly{noNetwork{}, false, false}, "http://127.0.0.1/v2/", "http:// before it"},
		{tlsOnly{noNetwork{}, false, true}, "http://[::1]:5000/v2/", "let through"},
		{tlsOnly{noNetwork{}, true, false}, "http://10.0.0.1/v2/", "let through"},
	} {
		_, err := c.guard.RoundTrip(httptest.NewRequest(http.MethodGet, c.url, nil))
		wantError(t, err, c.want)
	}
	s := newServer(t, false)
	check(s.open(t, "http://"+s.ref, s.options))
}
