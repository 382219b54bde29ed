package containerd

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	_ "github.com/containerd/containerd/v2/cmd/containerd/builtins"
	server "github.com/containerd/containerd/v2/cmd/containerd/server/config"
	"github.com/containerd/containerd/v2/version"
	"github.com/containerd/plugin"
	"github.com/containerd/plugin/registry"
	"github.com/pelletier/go-toml/v2"

	"github.com/keelson-os/keelson/internal/machined/platform"
)

func TestConfigIsKnownToContainerd(t *testing.T) {
	checkKnown(t, spec(platform.Platform{}).Files[configFile])
}

// checkKnown is strict, where containerd only logs a plugin or a key that it does not know.
func checkKnown(t *testing.T, text string) {
	t.Helper()
	file := filepath.Join(t.TempDir(), configFile)
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	var config server.Config
	if err := server.LoadConfig(t.Context(), file, &config); err != nil {
		t.Fatal(err)
	}
	if config.Version != version.ConfigVersion {
		t.Errorf("the config has version %d, and containerd %d", config.Version, version.ConfigVersion)
	}
	known := map[string]plugin.Registration{}
	for _, p := range registry.Graph(func(*plugin.Registration) bool { return false }) {
		known[p.URI()] = p
	}
	for _, id := range slices.Concat(config.DisabledPlugins, config.RequiredPlugins) {
		if _, ok := known[id]; !ok {
			t.Errorf("there is no plugin %s", id)
		}
	}
	for id, section := range config.Plugins {
		data, err := toml.Marshal(section)
		if err == nil {
			err = toml.NewDecoder(bytes.NewReader(data)).DisallowUnknownFields().Decode(known[id].Config)
		}
		if err != nil {
			t.Errorf("%s: %v", id, err)
		}
	}
}

func TestOOMScoresAreRestrictedOnlyInNamespaces(t *testing.T) {
	for _, hardware := range []bool{true, false} {
		text := spec(platform.Platform{Hardware: hardware}).Files[configFile]
		if restricted := strings.Contains(text, "restrict_oom_score_adj = true"); restricted == hardware {
			t.Errorf("hardware %t: restricted %t", hardware, restricted)
		}
	}
}
