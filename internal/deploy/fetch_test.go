package deploy

import (
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const archive = "a chart"

// serve has the chart app in a repository under /charts, and in a registry as hub/app.
func serve(t *testing.T, elsewhere string) (host string, entry config.Registry) {
	digest := func(text string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(text))) }
	const metadata = `{"name": "app", "version": "1.0.0+b"}`
	manifest := fmt.Sprintf(`{"schemaVersion": 2, "config": {"mediaType": "application/vnd.cncf.helm.config.v1+json", "digest": %q, "size": %d},
		"layers": [{"mediaType": "application/vnd.cncf.helm.chart.content.v1.tar+gzip", "digest": %q, "size": %d}]}`, digest(metadata), len(metadata), digest(archive), len(archive))
	files := map[string]string{
		"/charts/index.yaml": fmt.Sprintf("entries: {app: [{version: v1.0.0, urls: [app.tgz], digest: %s}, {version: 2.0.0, urls: [app.tgz], digest: bad}, {version: 3.0.0, urls: [%q]}]}", digest(archive)[7:], elsewhere),
		"/charts/app.tgz":    archive, "/v2/hub/app/manifests/1.0.0_b": manifest, "/v2/hub/app/manifests/" + digest(manifest): manifest,
		"/v2/hub/app/blobs/" + digest(metadata): metadata, "/v2/hub/app/blobs/" + digest(archive): archive,
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/vnd.oci.image.manifest.v1+json")
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		if user, password, _ := r.BasicAuth(); user != "ada" || password != "right" {
			w.WriteHeader(http.StatusUnauthorized)
		} else if text, ok := files[r.URL.Path]; ok {
			w.Header().Set("Docker-Content-Digest", digest(text))
			_, _ = io.WriteString(w, text)
		} else {
			http.NotFound(w, r)
		}
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String(), config.Registry{Username: "ada", CA: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))}
}

func TestFetch(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the password went to another host")
		}
		_, _ = io.WriteString(w, archive)
	}))
	defer elsewhere.Close()
	plain := elsewhere.Listener.Addr().String()
	host, entry := serve(t, elsewhere.URL)
	listed := func(version string) config.Chart {
		return config.Chart{Repository: "https://" + host + "/charts/", Chart: "app", Version: version}
	}
	pushed := func(name string) config.Chart { return config.Chart{Chart: "oci://" + name, Version: "1.0.0+b"} }
	for _, test := range []struct {
		chart          config.Chart
		entry          config.Registry
		password, want string
	}{
		{listed("1.0.0"), entry, "right", ""},
		{listed("3.0.0"), entry, "right", ""},
		{listed("2.0.0"), entry, "right", "does not have the digest"},
		{listed("4.0.0"), entry, "right", "has no version 4.0.0"},
		{listed("1.0.0"), entry, "wrong", "to the user ada"},
		{listed("1.0.0"), config.Registry{}, "", "does not trust"},
		{pushed(host + "/hub/app"), entry, "right", ""},
		{pushed(plain + "/app"), entry, "right", ""},
		{pushed(plain + "/none"), entry, "right", "has no none:1.0.0+b; check the name and the version; and " + plain + " does not speak TLS"},
		{pushed(host + "/hub/app"), entry, "wrong", "to the user ada"},
		{pushed(host + "/hub/app"), config.Registry{CA: entry.CA}, "", "wants a login"},
		{pushed(host + "/hub/app"), config.Registry{}, "", "does not trust"},
	} {
		got, err := fetch(t.Context(), document.Registries{
			Hosts:     map[string]config.Registry{host: test.entry, plain: {Mirrors: []string{host + "/hub"}}},
			Passwords: map[string]string{host: test.password},
		}, test.chart)
		if test.want == "" && (err != nil || string(got) != archive) || test.want != "" && (err == nil || !strings.Contains(err.Error(), test.want) || passing(err)) {
			t.Errorf("%s %s gives %q and %v, want %q", test.chart.Chart, test.chart.Version, got, err, test.want)
		}
	}
	elsewhere.Close()
	if _, err := fetch(t.Context(), document.Registries{}, pushed(plain+"/app")); err == nil || !passing(err) {
		t.Errorf("a registry that is down gives %v, and is not tried again", err)
	}
}
