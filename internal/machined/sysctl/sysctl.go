package sysctl

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
)

const (
	recordVersion = 1
	// retry is for keys that come with a link or a module that is not there yet.
	retry = 5 * time.Second
)

var errHostWide = errors.New("it belongs to the host, whose kernel this node shares")

// Controllers publish resources.Sysctls.
func Controllers(p platform.Platform) []graph.Controller {
	k := &kernel{root: "/proc/sys", recordFile: layout.RunDir + "/sysctls.json", hardware: p.Hardware}
	return []graph.Controller{k.controller()}
}

// record lets a new machined undo what an earlier one wrote.
type record struct {
	Version int `json:"version"`
	// Originals maps a file below /proc/sys to what it held at first.
	Originals map[string]string `json:"originals"`
}

type kernel struct {
	root, recordFile string
	hardware         bool

	record record
	// written spares a second write to a key that reads back in another form, or not at all.
	written map[string]string
	skipped map[string]bool
}

func (k *kernel) controller() graph.Controller {
	return graph.Controller{
		Name:      "sysctls",
		Inputs:    graph.Kinds{resources.Modules, resources.KernelModules, resources.Settings},
		Outputs:   graph.Kinds{resources.Sysctls},
		Reconcile: k.reconcile,
	}
}

func (k *kernel) reconcile(_ context.Context, tx *graph.Tx) error {
	if _, err := resources.Modules.Need(tx); err != nil {
		return err
	}
	// Nothing needs the built-in values without a config. Writing them now could
	// undo, for a moment, what the config had an earlier machined write.
	settings, err := resources.Settings.Need(tx)
	if err != nil {
		return err
	}
	// A key may come with a module of the same settings, and would be blamed until then.
	if modules, _ := resources.KernelModules.Get(tx); len(settings.Spec.KernelModules) > 0 && modules.Generation != settings.Generation {
		return wait.For("%s", resources.KernelModules.Awaited)
	}
	if err := k.load(); err != nil {
		return err
	}
	configured := settings.Spec.Sysctls
	wanted := merge(builtIn(k.hardware, settings.Network.PodCIDR), configured)
	errs := []error{k.restore(wanted)}
	inForce := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		_, chosen := configured[key]
		switch err := k.set(key, wanted[key]); {
		case err == nil:
			inForce[key] = wanted[key]
		case chosen && !errors.Is(err, errHostWide):
			tx.After(retry)
			errs = append(errs, fault(key, wanted[key], err))
		case !k.skipped[key]:
			k.skipped[key] = true
			slog.Warn("sysctl is not set", "key", key, "error", err)
		}
	}
	resources.Sysctls.Set(tx, inForce)
	return errors.Join(errs...)
}

// merge lets a configured key replace a built-in one, however it is spelt.
func merge(values, configured map[string]string) map[string]string {
	for key := range configured {
		path, _ := pathOf(key)
		delete(values, strings.ReplaceAll(path, "/", "."))
	}
	maps.Copy(values, configured)
	return values
}

func fault(key, value string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return wait.Fault("unknown sysctl %s: this kernel has no such setting; correct or remove it", key)
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return wait.Fault("the kernel refuses %q for sysctl %s (%v); correct or remove it", value, key, err)
}

func (k *kernel) set(key, value string) error {
	path, ok := pathOf(key)
	if !ok {
		return fs.ErrNotExist
	}
	file := filepath.Join(k.root, path)
	if info, err := os.Stat(file); err != nil || info.IsDir() {
		return fs.ErrNotExist
	}
	data, readErr := os.ReadFile(file)
	if last, ok := k.written[path]; ok && last == value || readErr == nil && sameValue(string(data), value) {
		return nil
	}
	if !k.hardware && !private(path) {
		return errHostWide
	}
	if _, noted := k.record.Originals[path]; !noted && readErr == nil {
		k.record.Originals[path] = strings.TrimSpace(string(data))
		if err := k.save(); err != nil {
			return err
		}
	}
	delete(k.written, path)
	err := write(file, value)
	if err == nil {
		k.written[path] = value
	}
	return err
}

// restore puts back the keys that are no longer wanted.
func (k *kernel) restore(wanted map[string]string) error {
	keep := map[string]bool{}
	for key := range wanted {
		path, _ := pathOf(key)
		keep[path] = true
	}
	maps.DeleteFunc(k.written, func(path, _ string) bool { return !keep[path] })
	before := len(k.record.Originals)
	for path, original := range k.record.Originals {
		if keep[path] {
			continue
		}
		// Some keys go only one way. No config can mend that, and the next boot does.
		file := filepath.Join(k.root, path)
		if data, err := os.ReadFile(file); err == nil && !sameValue(string(data), original) {
			if err := write(file, original); err != nil {
				slog.Warn("sysctl keeps its value until the next boot", "key", path, "error", err)
			}
		}
		delete(k.record.Originals, path)
	}
	if len(k.record.Originals) == before {
		return nil
	}
	return k.save()
}

func (k *kernel) load() error {
	if k.written != nil {
		return nil
	}
	k.record = record{Version: recordVersion, Originals: map[string]string{}}
	data, err := os.ReadFile(k.recordFile)
	if err == nil {
		err = json.Unmarshal(data, &k.record)
	}
	if err == nil && k.record.Version != recordVersion {
		err = fmt.Errorf("%s has the unknown version %d", k.recordFile, k.record.Version)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	k.written, k.skipped = map[string]string{}, map[string]bool{}
	return nil
}

func (k *kernel) save() error {
	data, err := json.Marshal(k.record)
	if err != nil {
		return err
	}
	return atomicfile.Write(k.recordFile, data, 0o600)
}

func sameValue(a, b string) bool { return slices.Equal(strings.Fields(a), strings.Fields(b)) }

func write(path, value string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	// Without the newline, an empty value would be no write at all.
	_, err = file.WriteString(value + "\n")
	return errors.Join(err, file.Close())
}
