package kubelet

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/service"
	"github.com/keelson-os/keelson/internal/machined/wait"
)

const (
	staticPodDir = layout.RunDir + "/static-pods"
	// validateTimeout allows for emulation.
	validateTimeout = 2 * time.Minute
)

// validator says why the kubelet of a node would refuse a manifest, or returns "".
type validator func(ctx context.Context, node string, manifest []byte) (objection string, err error)

// staticPods keeps dir equal to the config. A pod whose new manifest is refused runs on with its old one.
func staticPods(dir string, validate validator) graph.Controller {
	return graph.Controller{
		Name:   "static-pods",
		Inputs: graph.Kinds{resources.Settings},
		Reconcile: func(ctx context.Context, tx *graph.Tx) error {
			settings, err := resources.Settings.Need(tx)
			if err != nil {
				return err
			}
			pods := settings.Spec.StaticPods
			if !settings.Spec.Roles.Kubelet() {
				pods = nil
			}
			errs := []error{removeOthers(dir, pods)}
			for _, name := range slices.Sorted(maps.Keys(pods)) {
				errs = append(errs, writePod(dir, name, pods[name], func(manifest []byte) (string, error) { return validate(ctx, settings.Node, manifest) }))
			}
			return errors.Join(errs...)
		},
	}
}

func removeOthers(dir string, pods map[string]json.RawMessage) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if _, wanted := pods[strings.TrimSuffix(entry.Name(), ".json")]; !wanted {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}

func writePod(dir, name string, written []byte, validate func([]byte) (string, error)) error {
	manifest, err := service.Layers(written, fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": %q}}`, name))
	if err != nil {
		return wait.Fault("static pod %s is not a Pod's manifest.", name)
	}
	file := filepath.Join(dir, name+".json")
	if held, err := os.ReadFile(file); err == nil && bytes.Equal(held, manifest) {
		return nil
	}
	if objection, err := validate(manifest); err != nil {
		return fmt.Errorf("cannot check static pod %s: %w", name, err)
	} else if objection != "" {
		return wait.Fault("static pod %s cannot run: %s", name, objection)
	}
	return atomicfile.Write(file, manifest, 0o600)
}

// validatePod asks upstream's code, since the kubelet would only log what it has against a manifest.
func validatePod(ctx context.Context, node string, manifest []byte) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, validateTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, layout.Kube, "static-pod", node)
	cmd.Stdin = bytes.NewReader(manifest)
	out, err := cmd.Output()
	return string(bytes.TrimSpace(out)), err
}
