package containerd

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

func TestSettingsAreLaidOverTheBuiltInConfig(t *testing.T) {
	s := must(adjust(spec(platform.Platform{}), config.Containerd{
		DefaultRuntime: "crun",
		Runtimes: map[string]config.Runtime{
			"runc": {CgroupWritable: new(true)},
			"crun": {Options: []byte(`{"BinaryName": "/opt/crun", "IoUid": 7}`), PodAnnotations: []string{"a/*"}},
			"vm":   {Type: "io.containerd.kata.v2", Path: "/opt/shim", PrivilegedWithoutHostDevices: new(true)},
		},
		Config: []byte(`{"plugins": {"io.containerd.cri.v1.images": {"max_concurrent_downloads": 9, "use_local_image_pull": null}}}`),
	}))
	checkKnown(t, s.Files[configFile])
	var file struct {
		Plugins struct {
			Images  map[string]any `toml:"io.containerd.cri.v1.images"`
			Runtime struct {
				Containerd struct {
					Default  string `toml:"default_runtime_name"`
					Runtimes map[string]map[string]any
				}
			} `toml:"io.containerd.cri.v1.runtime"`
		}
	}
	must(0, toml.Unmarshal([]byte(s.Files[configFile]), &file))
	images, section := file.Plugins.Images, file.Plugins.Runtime.Containerd
	runc, crun, vm := section.Runtimes["runc"], section.Runtimes["crun"], section.Runtimes["vm"]
	for what, holds := range map[string]bool{
		"images":  images["max_concurrent_downloads"] == int64(9) && images["snapshotter"] == snapshotter && images["use_local_image_pull"] == nil,
		"runc":    runc["cgroup_writable"] == true && runc["sandboxer"] == "podsandbox",
		"crun":    section.Default == "crun" && crun["runtime_type"] == config.RuncShim && crun["options"].(map[string]any)["IoUid"] == int64(7),
		"the VMs": vm["runtime_path"] == "/opt/shim" && vm["privileged_without_host_devices"] == true,
		"blame":   s.Customized,
	} {
		if !holds {
			t.Errorf("wrong about %s in:\n%s", what, s.Files[configFile])
		}
	}
}

func TestARuntimeWithoutItsProgramIsAWait(t *testing.T) {
	self := must(os.Executable())
	for _, c := range []struct {
		runtime config.Runtime
		want    string
		fault   bool
	}{
		{config.Runtime{}, "", false},
		{config.Runtime{Type: "io.containerd.runsc.v1", Path: self}, "", false},
		{config.Runtime{Type: "io.containerd.none.v1"}, "containerd-shim-none-v1, which is not in the image", true},
		{config.Runtime{Type: "io.containerd.runsc.v1", Path: self + ".missing"}, ".missing of runtime r", false},
		{config.Runtime{Options: []byte(`{"BinaryName": "/missing"}`)}, "/missing of runtime r", false},
	} {
		err := needPrograms(map[string]config.Runtime{"r": c.runtime})
		blocked, ok := errors.AsType[*wait.Error](err)
		if (err == nil) != (c.want == "") || (err != nil && (!ok || blocked.Fault != c.fault || !strings.Contains(blocked.Reason, c.want))) {
			t.Errorf("%+v: got %v, want %q", c.runtime, err, c.want)
		}
	}
}
