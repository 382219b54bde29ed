package containerd

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/service"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// handler is a runtime in containerd's words.
type handler struct {
	Type           string          `json:"runtime_type"`
	Path           string          `json:"runtime_path,omitempty"`
	Options        json.RawMessage `json:"options,omitempty"`
	PodAnnotations []string        `json:"pod_annotations,omitempty"`
	WithoutDevices *bool           `json:"privileged_without_host_devices,omitempty"`
	CgroupWritable *bool           `json:"cgroup_writable,omitempty"`
}

// adjust lays the config's settings over the file in s.
func adjust(s resources.Spec, custom config.Containerd) (resources.Spec, error) {
	if len(custom.Runtimes)+len(custom.DefaultRuntime)+len(custom.Config) == 0 {
		return s, nil
	}
	section := struct {
		Default  string             `json:"default_runtime_name,omitempty"`
		Runtimes map[string]handler `json:"runtimes"`
	}{custom.DefaultRuntime, map[string]handler{}}
	for name, r := range custom.Runtimes {
		section.Runtimes[name] = handler{r.Shim(), r.Path, r.Options, r.PodAnnotations, r.PrivilegedWithoutHostDevices, r.CgroupWritable}
	}
	runtimes, err := json.Marshal(section)
	if err != nil {
		return s, err
	}
	text, err := layOver(s.Files[configFile], fmt.Appendf(nil, `{"plugins": {"io.containerd.cri.v1.runtime": {"containerd": %s}}}`, runtimes), custom.Config)
	if err != nil {
		return s, wait.Fault("the containerd settings cannot be written as TOML: %v", err)
	}
	s.Files, s.Customized = map[string]string{configFile: text}, true
	return s, nil
}

// layOver merges JSON into a TOML file.
func layOver(file string, layers ...[]byte) (string, error) {
	var before, after map[string]any
	if err := toml.Unmarshal([]byte(file), &before); err != nil {
		return "", err
	}
	merged, err := json.Marshal(before)
	if err == nil {
		merged, err = service.Layers(merged, layers...)
	}
	// TOML tells 4 from 4.0, and containerd refuses the one for the other.
	decoder := json.NewDecoder(bytes.NewReader(merged))
	decoder.UseNumber()
	if err := cmp.Or(err, decoder.Decode(&after)); err != nil {
		return "", err
	}
	var text strings.Builder
	err = toml.NewEncoder(&text).SetMarshalJSONNumbers(true).Encode(after)
	return text.String(), err
}

// needPrograms returns a wait for each runtime that no pod could start with. containerd looks only when one tries.
func needPrograms(runtimes map[string]config.Runtime) error {
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(runtimes)) {
		r := runtimes[name]
		var options struct{ BinaryName string }
		if r.Shim() == config.RuncShim {
			_ = json.Unmarshal(r.Options, &options) // containerd says what is wrong with them.
		} else if parts := strings.Split(r.Type, "."); r.Path == "" {
			r.Path = "containerd-shim-" + strings.Join(parts[max(len(parts)-2, 0):], "-")
		}
		for _, program := range []string{r.Path, options.BinaryName} {
			switch _, err := exec.LookPath(program); {
			case program == "" || err == nil:
			case filepath.IsAbs(program):
				errs = append(errs, wait.For("the program %s of runtime %s; install it from a pod, or correct the path", program, name))
			default:
				errs = append(errs, wait.Fault("runtime %s needs %s, which is not in the image; install it under /opt from a pod, and give its whole path", name, program))
			}
		}
	}
	return errors.Join(errs...)
}
