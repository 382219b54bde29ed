package containerd

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	server "github.com/containerd/containerd/v2/cmd/containerd/server/config"
	"github.com/containerd/containerd/v2/core/images"
	hostconfig "github.com/containerd/containerd/v2/core/remotes/docker/config"
	"github.com/opencontainers/go-digest"
	"github.com/pelletier/go-toml/v2"
	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// containerd only logs a file that it cannot read, and then goes to the registry itself.
func TestContainerdAsksTheSameEndpoints(t *testing.T) {
	hosts := []string{"a.test", "a.test:5000", "docker.io", "[2001:db8::1]:5000", "[2001:db8::2]", "http.test"}
	mirror := rapid.Custom(func(t *rapid.T) string {
		return rapid.StringMatching(`(https?://)?`).Draw(t, "scheme") + rapid.SampledFrom(hosts).Draw(t, "host") + rapid.StringMatching(`(/hub(/v2)?)?`).Draw(t, "prefix")
	})
	root := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		r, dir := document.Registries{Hosts: map[string]config.Registry{}}, must(os.MkdirTemp(root, ""))
		for _, host := range rapid.SliceOf(rapid.SampledFrom(append(hosts, "*"))).Draw(t, "listed") {
			entry := config.Registry{Fallback: rapid.Ptr(rapid.Bool(), true).Draw(t, "fallback"), PlainHTTP: host != "*" && rapid.Bool().Draw(t, "plain")}
			if rapid.Bool().Draw(t, "has mirrors") {
				entry.Mirrors = rapid.SliceOfN(mirror, 0, 3).Draw(t, "mirrors")
			}
			r.Hosts[host] = entry
		}
		for name, text := range hostFiles(r) {
			must(0, os.MkdirAll(filepath.Join(dir, filepath.Dir(name)), 0o755))
			must(0, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		}
		read := hostconfig.ConfigureHosts(t.Context(), hostconfig.HostOptions{HostDir: hostconfig.HostDirFromRoot(dir)})
		for _, host := range hosts {
			var got, want string
			for _, h := range must(read(host)) {
				got += h.Scheme + "://" + h.Host + h.Path + " "
			}
			for _, e := range r.Endpoints(host) {
				want += e.Scheme() + "://" + filepath.Join(e.Host, "v2", e.Prefix) + " "
			}
			if got != want {
				t.Fatalf("for %s containerd asks %s; want %s", host, got, want)
			}
		}
	})
}

func TestContainerdReadsTheLoginsBesideItsConfig(t *testing.T) {
	usual, file := filepath.Join(t.TempDir(), configFile), filepath.Join(t.TempDir(), "logins.toml")
	custom := must(adjust(spec(platform.Platform{}), config.Containerd{Config: []byte(`{"plugins": {"io.containerd.cri.v1.images": {"registry": {"headers": {"A": ["b"]}}}}}`)}))
	must(0, os.WriteFile(usual, []byte(custom.Files[configFile]), 0o600))
	rapid.Check(t, func(t *rapid.T) {
		password := rapid.StringN(1, -1, -1).Draw(t, "password")
		r := document.Registries{Hosts: map[string]config.Registry{"docker.io": {Username: "ada"}}, Passwords: map[string]string{"docker.io": password}}
		must(0, os.WriteFile(file, []byte(must(logins(r, usual, "/hosts"))), 0o600))
		var loaded server.Config
		must(0, server.LoadConfig(t.Context(), file, &loaded))
		var got struct {
			Snapshotter string
			Registry    struct {
				ConfigPath string `toml:"config_path"`
				Headers    map[string][]string
				Configs    map[string]struct {
					Auth struct{ Username, Password string }
				}
			}
		}
		must(0, toml.Unmarshal(must(toml.Marshal(loaded.Plugins["io.containerd.cri.v1.images"])), &got))
		if login := got.Registry.Configs["registry-1.docker.io"].Auth; login.Username != "ada" || login.Password != password ||
			got.Snapshotter != snapshotter || got.Registry.ConfigPath != "/hosts" || len(got.Registry.Headers) != 1 {
			t.Fatalf("containerd has %+v", got)
		}
	})
	checkKnown(t, string(must(os.ReadFile(file))))
}

func TestASpecFollowsAPasswordAndDoesNotShowIt(t *testing.T) {
	file, cfg := filepath.Join(t.TempDir(), "logins.toml"), &document.Config{}
	cfg.Settings.Registries = map[string]config.Registry{"a.test": {Username: "ada"}}
	specWith := func(password string) string {
		cfg.Secrets.RegistryPasswords = map[string]string{"a.test": password}
		return fmt.Sprint(must(useRegistries(spec(platform.Platform{}), cfg, file)))
	}
	first := specWith("hunter2")
	if strings.Contains(first, "hunter2") || first != specWith("hunter2") || first == specWith("other") || must(os.Stat(file)).Mode() != 0o600 {
		t.Errorf("the spec is %s", first)
	}
	cfg.Settings.Registries = nil
	if got := specWith(""); got != fmt.Sprint(spec(platform.Platform{})) {
		t.Errorf("without registries the spec is %s", got)
	}
	if _, err := os.Stat(file); err == nil {
		t.Error("the passwords are left behind")
	}
}

func TestRemoveFreesAnImageWithItsLastTag(t *testing.T) {
	ctx, s := newStore(t)
	must(load(ctx, s.Client, bytes.NewReader(sample{program: "a"}.docker(app, app+"b"))))
	target := must(s.GetImage(ctx, app)).Target()
	for _, alias := range []string{digest.FromString("config").String(), "keelson.invalid/app@" + target.Digest.String()} {
		must(s.ImageService().Create(ctx, images.Image{Name: alias, Target: target}))
	}
	for _, step := range []struct {
		name  string
		found bool
		left  int
	}{{app, true, 3}, {app, false, 3}, {app + "b", true, 0}} {
		if found, left := must(Remove(ctx, s.Client, step.name)), must(s.ImageService().List(ctx)); found != step.found || len(left) != step.left {
			t.Fatalf("%+v: found %t, and left %v", step, found, left)
		}
	}
	if left := append(s.files("content/blobs/*/*"), s.files("layers/snapshots/*")...); len(left) > 0 {
		t.Errorf("%q are left", left)
	}
	if _, err := Remove(ctx, s.Client, layout.SystemImage); err == nil {
		t.Error("the system image may be removed")
	}
}
