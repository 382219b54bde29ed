package modules

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/network/nlwatch"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

const modprobeTimeout = 5 * time.Minute

// required have settings in /proc/sys or entries in /proc/filesystems that are
// looked for before first use. The kernel asks for the rest when it needs them.
var required = []string{"ext4", "overlay", "br_netfilter", "nf_conntrack", "nf_tables"}

// Controllers publish resources.Modules and resources.KernelModules. In namespaces the modules are the host's affair.
func Controllers(p platform.Platform) []graph.Controller {
	reconcile := func(_ context.Context, tx *graph.Tx) error {
		resources.Modules.Set(tx, struct{}{})
		return nil
	}
	configured := leaveToHost
	if p.Hardware {
		configured = (&keeper{sysfs: "/sys", recordFile: layout.RunDir + "/modules.json", kernel: linux}).reconcile
		l := &loader{sysfs: "/sys", modprobe: modprobe, tried: map[string]bool{}}
		reconcile = l.reconcile
	}
	return []graph.Controller{{Name: "modules", Outputs: graph.Kinds{resources.Modules}, Reconcile: reconcile}, configuredController(configured), extensions(artifact.ReleaseFile)}
}

type loader struct {
	sysfs    string
	modprobe func(ctx context.Context, args ...string) error
	tried    map[string]bool
	watching bool
}

func (l *loader) reconcile(ctx context.Context, tx *graph.Tx) error {
	// Listen before looking, or a device that comes in between is missed.
	if !l.watching {
		if err := nlwatch.Devices(ctx, addsDevice, tx.Wake); err != nil {
			return err
		}
		l.watching = true
	}
	if err := l.loadDrivers(ctx); err != nil {
		return err
	}
	if _, done := resources.Modules.Get(tx); done {
		return nil
	}
	// Those who wait for this include the API, which must come up whatever is missing.
	err := l.modprobe(ctx, required...)
	if _, refused := errors.AsType[*exec.ExitError](err); refused {
		slog.Error("Kubernetes may not work without these modules", "error", err)
	} else if err != nil {
		return err
	}
	if err := makeTriggers(); err != nil {
		slog.Error("some devices will be missing until their modules are listed in kernelModules", "error", err)
	}
	resources.Modules.Set(tx, struct{}{})
	return nil
}

// loadDrivers goes on until no new device shows, since a bus's driver reveals the devices on it.
func (l *loader) loadDrivers(ctx context.Context) error {
	for {
		aliases, err := l.newAliases()
		if err != nil || len(aliases) == 0 {
			return err
		}
		// One call for all, as a process is dear under emulation. It fails whenever
		// a device has no driver, which is usual, and still loads the others.
		err = l.modprobe(ctx, append([]string{"--quiet", "--use-blacklist", "--"}, aliases...)...)
		if _, refused := errors.AsType[*exec.ExitError](err); err != nil && !refused {
			return err
		}
		for _, alias := range aliases {
			l.tried[alias] = true
		}
	}
}

func (l *loader) newAliases() ([]string, error) {
	buses, err := filepath.Glob(filepath.Join(l.sysfs, "bus", "*", "devices"))
	// QEMU's seed device is also found without ACPI, by the driver itself.
	aliases := []string{"qemu_fw_cfg"}
	for _, bus := range buses {
		devices, _ := os.ReadDir(bus) // A bus, like a device, can go at any moment.
		for _, device := range devices {
			if alias, err := os.ReadFile(filepath.Join(bus, device.Name(), "modalias")); err == nil {
				aliases = append(aliases, strings.TrimSpace(string(alias)))
			}
		}
	}
	slices.Sort(aliases)
	return slices.DeleteFunc(slices.Compact(aliases), func(alias string) bool { return alias == "" || l.tried[alias] }), err
}

func addsDevice(uevent []byte) bool {
	return bytes.HasPrefix(uevent, []byte("add@")) && bytes.Contains(uevent, []byte("\x00MODALIAS="))
}

func modprobe(ctx context.Context, args ...string) error {
	if out, err := runModprobe(ctx, append([]string{"--all"}, args...)...); err != nil {
		return fmt.Errorf("modprobe: %w: %s", err, out)
	}
	return nil
}

func runModprobe(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, modprobeTimeout)
	defer cancel()
	out, err := exec.CommandContext(ctx, "modprobe", args...).CombinedOutput()
	return strings.TrimSpace(string(out)), err
}
