package oci

import (
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func TestPullGoesByTheClusterFile(t *testing.T) {
	s := newServer(t, true)
	s.login(t, "wrong")
	var asked atomic.Int32
	stranger := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if asked.Add(1); r.Header.Get("Authorization") != "" {
			t.Error("another host was sent a login")
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer stranger.Close()
	other, own := stranger.Listener.Addr().String(), config.Registry{Username: "ada", CA: string(must(os.ReadFile(s.options.CAFile)))}
	o := Options{Registries: document.Registries{Hosts: map[string]config.Registry{s.host: own}, Passwords: map[string]string{s.host: "right"}}}
	hosts := o.Registries.Hosts
	check(s.open(t, s.ref, o))

	hosts[other] = config.Registry{Mirrors: []string{s.host + "/none", s.host + "/os"}, Fallback: new(false)}
	check(s.open(t, other+"/keelson:v1.2.3", o))
	wantError(t, s.open(t, other+"/keelson:v0", o), "was not found")
	if asked.Load() != 0 {
		t.Error("the registry was asked, with no fallback")
	}

	own.Mirrors = []string{stranger.URL}
	hosts[s.host] = own
	if check(s.open(t, s.ref, o)); asked.Swap(0) == 0 {
		t.Error("the mirror was not asked")
	}
	o.Mirror = s.host
	if check(s.open(t, s.ref, o)); asked.Load() != 0 {
		t.Error("the file's mirror was asked, in spite of the flag")
	}
	o.Registries.Passwords[s.host] = "wrong"
	wantError(t, s.open(t, s.ref, o), "osctl registry-password "+s.host)
}
