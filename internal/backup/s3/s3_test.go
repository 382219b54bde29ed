package s3_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/backup"
	"github.com/keelson-os/keelson/internal/backup/s3"
	"github.com/keelson-os/keelson/internal/backup/s3/s3test"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

var access = s3.Access{AccessKey: s3test.AccessKey, SecretKey: "secret"}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestAStoreThatFailsForAMomentIsAskedAgain(t *testing.T) {
	server := s3test.Start(t)
	store := must(s3.Open(server.Place, access))
	defer store.Close()
	server.Fail(2)
	must(0, store.Put(t.Context(), "a", strings.NewReader("data"), 4))
	if got := must(io.ReadAll(must(store.Get(t.Context(), "a")))); string(got) != "data" {
		t.Errorf("got %q", got)
	}
	must(0, store.Remove(t.Context(), "a"))
	if _, err := store.Get(t.Context(), "a"); err == nil || !strings.Contains(err.Error(), "no such backup") {
		t.Errorf("once it is removed: %v", err)
	}
}

func TestListingGoesPastOnePageAndKeepsToItsFolder(t *testing.T) {
	server := s3test.Start(t)
	for i := range 2100 {
		name := backup.Stored{ClusterID: []string{"c1", "c1", "c11"}[i%3], Time: time.Unix(int64(i), 0), Node: "cp1"}.Name()
		server.Set("lab/"+name, []byte("x"))
		server.Set("lab2/"+name, []byte("x"))
	}
	server.Set("lab/c1/notes.txt", []byte("x"))
	server.Place.Prefix = "/lab/"
	store := must(s3.Open(server.Place, access))
	defer store.Close()
	if ours, all := must(store.List(t.Context(), "c1")), must(store.List(t.Context(), "")); len(ours) != 1400 || len(all) != 2100 {
		t.Errorf("%d of one cluster, and %d in all", len(ours), len(all))
	}
}

func TestFailuresAreInPlainWords(t *testing.T) {
	server := s3test.Start(t)
	stalled := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	t.Cleanup(stalled.Close)
	for want, change := range map[string]func(*config.S3, *s3.Access){
		"is not trusted":   func(p *config.S3, _ *s3.Access) { p.CA = "" },
		"has no bucket":    func(p *config.S3, _ *s3.Access) { p.Bucket = "other" },
		"refuses access":   func(_ *config.S3, a *s3.Access) { a.AccessKey = "theirs" },
		"no answer from 1": func(p *config.S3, a *s3.Access) { p.Endpoint, a.Silence = stalled.URL, 50*time.Millisecond },
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			place, access := server.Place, access
			change(&place, &access)
			store := must(s3.Open(place, access))
			defer store.Close()
			if _, err := store.List(t.Context(), ""); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v", err)
			}
		})
	}
}
