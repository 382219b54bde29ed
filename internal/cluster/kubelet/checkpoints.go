package kubelet

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// dropCheckpoints removes what the CPU and memory managers saved under another
// policy. The kubelet would exit on it, and ask for a shell to delete it with.
func dropCheckpoints(dir string, custom config.Kubelet) error {
	if _, theirs := custom.Args["config"]; theirs {
		// The policies are in a file that we do not read.
		return nil
	}
	var policies struct{ CPUManagerPolicy, MemoryManagerPolicy string }
	_ = json.Unmarshal(custom.Config, &policies) // The kubelet says what is wrong with it.
	var errs []error
	for name, policy := range map[string]string{
		"cpu_manager_state":    cmp.Or(custom.Args["cpu-manager-policy"], policies.CPUManagerPolicy, "none"),
		"memory_manager_state": cmp.Or(custom.Args["memory-manager-policy"], policies.MemoryManagerPolicy, "None"),
	} {
		var saved struct{ PolicyName string }
		file := filepath.Join(dir, name)
		if data, err := os.ReadFile(file); err == nil && json.Unmarshal(data, &saved) == nil && saved.PolicyName != "" && saved.PolicyName != policy {
			errs = append(errs, os.RemoveAll(file))
		}
	}
	return errors.Join(errs...)
}
