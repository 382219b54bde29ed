package service

import (
	"errors"
	"maps"
	"os"
	"slices"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// Off turns the services off, and returns a wait until their processes are gone.
// The caller has resources.Service as an input and resources.ServiceSpec as an output.
func Off(tx *graph.Tx, names ...string) error {
	var waits []error
	for _, name := range names {
		resources.ServiceSpec.SetID(tx, name, resources.Spec{Off: true})
		if _, ok := resources.Service.GetID(tx, name); ok {
			waits = append(waits, wait.For("%s to stop", name))
		} else if _, err := os.Stat(recordPath(servicesDir, name)); err == nil {
			// A machined that has just started has yet to publish what it adopts.
			tx.After(100 * time.Millisecond)
			waits = append(waits, wait.For("%s to stop", name))
		}
	}
	return errors.Join(waits...)
}

// Flags returns --name=value for each entry, sorted. An entry of extra replaces
// the built-in one of the same name.
func Flags(builtIn, extra map[string]string) []string {
	merged := map[string]string{}
	maps.Copy(merged, builtIn)
	maps.Copy(merged, extra)
	flags := make([]string, 0, len(merged))
	for _, name := range slices.Sorted(maps.Keys(merged)) {
		flags = append(flags, "--"+name+"="+merged[name])
	}
	return flags
}

// Adjust gives spec its flags, and what the config adds to them.
func Adjust(name string, spec resources.Spec, builtIn map[string]string, extra config.Component) resources.Spec {
	// The folder keeps them from replacing a file of ours.
	const folder = "files/"
	args, files := maps.Clone(extra.Args), map[string]string{}
	for file, text := range extra.Files {
		files[folder+file] = text
	}
	for flag, value := range args {
		if _, named := extra.Files[value]; named {
			args[flag] = resources.ServiceFile(name, folder+value)
		}
	}
	if maps.Copy(files, spec.Files); len(files) > 0 {
		spec.Files = files
	}
	spec.Args, spec.Customized = Flags(builtIn, args), spec.Customized || len(args) > 0
	return spec
}

// Layers merges JSON objects by RFC 7386: maps by key, null removes, and all else is replaced.
func Layers(base []byte, layers ...[]byte) (merged []byte, err error) {
	for _, layer := range layers {
		if len(layer) > 0 && string(layer) != "null" && err == nil {
			base, err = jsonpatch.MergePatch(base, layer)
		}
	}
	return base, err
}

// NeedHealthy returns a wait unless the service is healthy. The caller has
// resources.Service as an input.
func NeedHealthy(r graph.Reader, name string) error {
	status, err := resources.Service.NeedID(r, name)
	if err == nil && !status.Healthy {
		return wait.For("%s to become healthy", name)
	}
	return err
}
