package service

import (
	"errors"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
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

// NeedHealthy returns a wait unless the service is healthy. The caller has
// resources.Service as an input.
func NeedHealthy(r graph.Reader, name string) error {
	status, err := resources.Service.NeedID(r, name)
	if err == nil && !status.Healthy {
		return wait.For("%s to become healthy", name)
	}
	return err
}
