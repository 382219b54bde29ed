package modules

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/internal/statefile"
)

func configuredController(reconcile graph.Func) graph.Controller {
	return graph.Controller{
		Name:      "kernel-modules",
		Inputs:    graph.Kinds{resources.Modules, resources.Settings},
		Outputs:   graph.Kinds{resources.KernelModules},
		Reconcile: reconcile,
	}
}

func leaveToHost(_ context.Context, tx *graph.Tx) error {
	settings, err := resources.Settings.Need(tx)
	if err != nil {
		return err
	}
	set := resources.ModuleSet{Generation: settings.Generation, States: map[string]string{}}
	for name := range settings.Spec.KernelModules {
		set.States[name] = "left to the host, whose kernel this node shares"
	}
	resources.KernelModules.Set(tx, set)
	return nil
}

// record lets a new machined undo what an earlier one did in this boot.
type record struct {
	// Added are the modules that only the config had loaded, each after those that it needs.
	Added []added `json:"added"`
	// Originals maps MODULE/PARAMETER, written to a loaded module, to what it held at first.
	Originals map[string]string `json:"originals"`
}

type added struct {
	Name       string            `json:"name"`
	Parameters map[string]string `json:"parameters"`
}

// keeper carries out the config's kernelModules.
type keeper struct {
	sysfs, recordFile string
	kernel            kernel
	record            record
}

// wish is a module of the config.
type wish struct {
	// chain ends with the module itself.
	chain      []module
	parameters map[string]string
}

func (w wish) own() module { return w.chain[len(w.chain)-1] }

func (k *keeper) reconcile(ctx context.Context, tx *graph.Tx) error {
	settings, errSettings := resources.Settings.Need(tx)
	_, errDrivers := resources.Modules.Need(tx)
	if err := errors.Join(errSettings, errDrivers); err != nil {
		return err
	}
	set := resources.ModuleSet{Generation: settings.Generation, States: map[string]string{}}
	// Sysctls, and so the kubelet, wait for this, and go on whatever fails here.
	defer resources.KernelModules.Set(tx, set)
	var err error
	if k.record, err = k.file().Load(); err != nil {
		return err
	}
	var errs []error
	note := func(name string, err error) {
		if set.States[name] = cmp.Or(set.States[name], "loaded"); err != nil {
			set.States[name], errs = "not as configured", append(errs, err)
		}
	}
	wishes := map[string]wish{}
	for _, name := range slices.Sorted(maps.Keys(settings.Spec.KernelModules)) {
		if chain, err := k.kernel.resolve(ctx, name); err != nil {
			note(name, err)
		} else {
			wishes[chain[len(chain)-1].name] = wish{chain, settings.Spec.KernelModules[name].Parameters}
		}
	}
	k.restore(wishes)
	k.unload(k.keep(wishes), set.States)
	// One that another needs goes first, or it would be loaded without its parameters.
	names := slices.Sorted(maps.Keys(wishes))
	slices.SortStableFunc(names, func(a, b string) int { return len(wishes[a].chain) - len(wishes[b].chain) })
	for _, name := range names {
		note(name, k.ensure(ctx, wishes[name]))
	}
	return errors.Join(append(errs, k.file().Save(k.record))...)
}

func (k *keeper) file() statefile.File[record] {
	return statefile.File[record]{Path: k.recordFile, Version: 1}
}

func (k *keeper) loaded(m module) bool {
	_, err := os.Stat(filepath.Join(k.sysfs, "module", m.name, "initstate"))
	return m.file == "" || err == nil
}

func (k *keeper) parameterFile(name, parameter string) string {
	return filepath.Join(k.sysfs, "module", name, "parameters", strings.ReplaceAll(parameter, "-", "_"))
}

// restore puts back the parameters that are no longer wanted.
func (k *keeper) restore(wishes map[string]wish) {
	for key, original := range k.record.Originals {
		name, parameter, _ := strings.Cut(key, "/")
		if _, wanted := wishes[name].parameters[parameter]; wanted {
			continue
		}
		if err := writeParameter(k.parameterFile(name, parameter), original); err != nil {
			slog.Warn("a module's parameter keeps its value until the next boot", "parameter", key, "error", err)
		}
		delete(k.record.Originals, key)
	}
}

// keep returns the modules that may stay: those that are wanted, unless they or one
// that they need has to be loaded again with other parameters.
func (k *keeper) keep(wishes map[string]wish) map[string]bool {
	changed, kept := map[string]bool{}, map[string]bool{}
	for _, a := range k.record.Added {
		changed[a.Name] = !maps.Equal(a.Parameters, wishes[a.Name].parameters)
	}
	for _, w := range wishes {
		for _, m := range w.chain {
			if changed[m.name] {
				break
			}
			kept[m.name] = true
		}
	}
	return kept
}

// unload takes out the others of those that we added.
func (k *keeper) unload(kept map[string]bool, states map[string]string) {
	for i, a := range slices.Backward(k.record.Added) {
		if kept[a.Name] {
			continue
		}
		if err := k.kernel.unload(a.Name); err != nil {
			slog.Warn("a module is in use, and stays loaded", "module", a.Name, "error", err)
			states[a.Name] = "in use, so it stays as it is until the next boot"
			continue
		}
		k.record.Added = slices.Delete(k.record.Added, i, i+1)
		maps.DeleteFunc(k.record.Originals, func(key, _ string) bool { return strings.HasPrefix(key, a.Name+"/") })
	}
}

func (k *keeper) ensure(ctx context.Context, w wish) error {
	m := w.own()
	if !k.loaded(m) {
		if err := k.load(ctx, w); err != nil {
			return err
		}
	}
	var given map[string]string
	i := slices.IndexFunc(k.record.Added, func(a added) bool { return a.Name == m.name })
	if i >= 0 {
		given = k.record.Added[i].Parameters
	}
	for _, parameter := range slices.Sorted(maps.Keys(w.parameters)) {
		value, file := w.parameters[parameter], k.parameterFile(m.name, parameter)
		_, written := k.record.Originals[m.name+"/"+parameter]
		// The kernel only logs a parameter that it does not know.
		if _, err := os.Stat(file); err != nil && !m.declares(parameter) {
			return wait.Fault("kernel module %s has no parameter %s; correct or remove it", m.name, parameter)
		} else if given[parameter] == value && !written {
			continue
		}
		if err := k.set(m.name, parameter, value); err != nil && i >= 0 {
			return wait.Fault("kernel module %s cannot take %s=%s while it is in use (%v); apply that with --mode staged, and reboot", m.name, parameter, value, err)
		} else if err != nil {
			return wait.Fault("kernel module %s was loaded before the config asked for it, and cannot take %s=%s now (%v); build an image with KERNEL_ARGS=%[1]s.%[2]s=%[3]s",
				m.name, parameter, value, err)
		}
	}
	return nil
}

func (k *keeper) load(ctx context.Context, w wish) error {
	// The record comes first, in case machined dies in between.
	for _, m := range w.chain {
		entry := added{Name: m.name}
		if m == w.own() {
			entry.Parameters = w.parameters
		}
		if !k.loaded(m) {
			k.record.Added = append(slices.DeleteFunc(k.record.Added, func(a added) bool { return a.Name == m.name }), entry)
		}
	}
	if err := k.file().Save(k.record); err != nil {
		return err
	}
	var parameters []string
	for _, name := range slices.Sorted(maps.Keys(w.parameters)) {
		parameters = append(parameters, fmt.Sprintf(`%s="%s"`, name, w.parameters[name]))
	}
	return k.kernel.load(ctx, w.own().name, parameters)
}

// switchWords are the ways to write what a switch reads back as.
var switchWords = map[string][]string{"Y": {"1", "y", "on"}, "N": {"0", "n", "off"}}

// set changes a parameter of a loaded module, which only some allow.
func (k *keeper) set(name, parameter, value string) error {
	file, key := k.parameterFile(name, parameter), name+"/"+parameter
	data, err := os.ReadFile(file)
	held := strings.TrimSpace(string(data))
	if err == nil && (held == value || slices.Contains(switchWords[held], value)) {
		return nil
	}
	if info, errStat := os.Stat(file); err != nil || errStat != nil || info.Mode().Perm()&0o200 == 0 {
		return errors.New("that is fixed as the module loads")
	}
	if _, noted := k.record.Originals[key]; !noted {
		if k.record.Originals == nil {
			k.record.Originals = map[string]string{}
		}
		k.record.Originals[key] = held
		if err := k.file().Save(k.record); err != nil {
			return err
		}
	}
	return writeParameter(file, value)
}

func writeParameter(path, value string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	// Without the newline, an empty value would be no write at all.
	_, err = file.WriteString(value + "\n")
	return errors.Join(errors.Unwrap(err), file.Close())
}
