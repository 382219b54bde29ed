package modules

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// model is a kernel in a folder. Each of its modules has the parameters "fixed" and
// "live". "top" needs "base", and "driver" is loaded from the start.
type model struct {
	dir  string
	busy map[string]bool
}

func newModel(t *testing.T) model {
	m := model{dir: t.TempDir(), busy: map[string]bool{}}
	m.insert("driver", nil)
	return m
}

func (m model) path(name string, below ...string) string {
	return filepath.Join(append([]string{m.dir, "module", name}, below...)...)
}

func (m model) has(name string) bool { return slices.Contains(m.loaded(), name) }

func (m model) loaded() (names []string) {
	entries, _ := os.ReadDir(m.path(""))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func (m model) insert(name string, parameters []string) {
	if m.has(name) {
		return
	}
	err := errors.Join(os.MkdirAll(m.path(name, "parameters"), 0o755), os.WriteFile(m.path(name, "initstate"), nil, 0o644))
	for parameter, mode := range map[string]fs.FileMode{"fixed": 0o444, "live": 0o644} {
		value := "0"
		for _, given := range parameters {
			if text, ok := strings.CutPrefix(given, parameter+"="); ok {
				value = strings.Trim(text, `"`)
			}
		}
		err = errors.Join(err, os.WriteFile(m.path(name, "parameters", parameter), []byte(value+"\n"), mode))
	}
	if err != nil {
		panic(err)
	}
}

// String lists the modules as NAME:FIXED,LIVE.
func (m model) String() string {
	var words []string
	for _, name := range m.loaded() {
		fixed, _ := os.ReadFile(m.path(name, "parameters", "fixed"))
		live, _ := os.ReadFile(m.path(name, "parameters", "live"))
		words = append(words, fmt.Sprintf("%s:%.1s,%.1s", name, fixed, live))
	}
	return strings.Join(words, " ")
}

func (m model) kernel() kernel {
	return kernel{
		resolve: func(_ context.Context, name string) ([]module, error) {
			switch name {
			case "missing":
				return nil, wait.Fault("no module missing")
			case "top":
				return []module{{"base", "base.ko"}, {name, "top.ko"}}, nil
			}
			return []module{{name, name + ".ko"}}, nil
		},
		load: func(_ context.Context, name string, parameters []string) error {
			if name == "top" {
				m.insert("base", nil)
			}
			m.insert(name, parameters)
			return nil
		},
		unload: func(name string) error {
			if m.busy[name] || (name == "base" && m.has("top")) {
				return errors.New("in use")
			}
			return os.RemoveAll(m.path(name))
		},
	}
}

// apply runs a new machined with modules written as NAME or NAME.PARAMETER=VALUE, and returns its waits.
func (m model) apply(t *testing.T, list string) string {
	wanted := map[string]config.KernelModule{}
	for word := range strings.FieldsSeq(list) {
		name, setting, _ := strings.Cut(word, ".")
		if wanted[name].Parameters == nil {
			wanted[name] = config.KernelModule{Parameters: map[string]string{}}
		}
		if parameter, value, ok := strings.Cut(setting, "="); ok {
			wanted[name].Parameters[parameter] = value
		}
	}
	drivers, doDrivers := graphtest.Source(resources.Modules)
	settings, doSettings := graphtest.Source(resources.Settings)
	k := &keeper{sysfs: m.dir, recordFile: filepath.Join(m.dir, "record"), kernel: m.kernel()}
	g, stop := graphtest.Run(t, drivers, settings, configuredController(k.reconcile))
	defer stop()
	doDrivers(func(tx *graph.Tx) { resources.Modules.Set(tx, struct{}{}) })
	doSettings(func(tx *graph.Tx) {
		resources.Settings.Set(tx, document.Settings{Spec: config.Node{KernelModules: wanted}})
	})
	graphtest.Await(t, g, "a pass", g.Settled)
	if _, ok := resources.KernelModules.Get(g); !ok {
		t.Errorf("%s: nothing is published for the sysctls to go on with", list)
	}
	var reasons []string
	for _, w := range g.Waiting() {
		reasons = append(reasons, w.Reason)
	}
	return strings.Join(reasons, "; ")
}

func TestModulesFollowTheConfig(t *testing.T) {
	m := newModel(t)
	for _, step := range []struct{ list, busy, want, fault string }{
		{"top.fixed=1 missing", "", "base:0,0 driver:0,0 top:1,0", "no module missing"},
		{"top.fixed=2 base.fixed=3", "", "base:3,0 driver:0,0 top:2,0", ""},
		{"top.fixed=3 base.fixed=3", "top", "base:3,0 driver:0,0 top:2,0", "--mode staged"},
		{"top.fixed=2 top.live=4 base.fixed=3", "top", "base:3,0 driver:0,0 top:2,4", ""},
		{"", "top", "base:3,0 driver:0,0 top:2,0", ""},
		{"driver.live=5", "", "driver:0,5", ""},
		{"driver.fixed=1", "", "driver:0,0", "KERNEL_ARGS=driver.fixed=1"},
		{"base.typo=1", "", "base:0,0 driver:0,0", "has no parameter typo"},
		{"", "", "driver:0,0", ""},
	} {
		clear(m.busy)
		m.busy[step.busy] = true
		if waits := m.apply(t, step.list); m.String() != step.want || !strings.Contains(waits, step.fault) || (waits == "") != (step.fault == "") {
			t.Fatalf("%+v: the kernel has %s, and the node waits for %q", step, m, waits)
		}
	}
}

func TestOnlyTheLastConfigCounts(t *testing.T) {
	list := rapid.SliceOfN(rapid.SampledFrom([]string{"top", "top.fixed=1", "top.live=2", "base", "base.fixed=3", "base.live=4", "driver", "driver.live=5"}), 0, 3)
	rapid.Check(t, func(r *rapid.T) {
		used, fresh := newModel(t), newModel(t)
		used.apply(t, strings.Join(list.Draw(r, "first"), " "))
		last := strings.Join(list.Draw(r, "last"), " ")
		if waits := used.apply(t, last) + fresh.apply(t, last); waits != "" || used.String() != fresh.String() {
			r.Fatalf("got %s, want %s; waiting for %q", used, fresh, waits)
		}
	})
}

func TestParseChain(t *testing.T) {
	got := parseChain("insmod /lib/modules/6/kernel/drivers/md/dm-mod.ko \nbuiltin crc32\ninsmod /lib/modules/6/bonding.ko max_bonds=0\ninsmod /lib/modules/6/after.ko\n", "bonding")
	if want := []module{{"dm_mod", "/lib/modules/6/kernel/drivers/md/dm-mod.ko"}, {"crc32", ""}, {"bonding", "/lib/modules/6/bonding.ko"}}; !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}
