package modules

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
)

func TestLoadsDriversOfDevicesThatDriversReveal(t *testing.T) {
	sysfs := t.TempDir()
	plug := func(bus, name, alias string) {
		dir := filepath.Join(sysfs, "bus", bus, "devices", name)
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, "modalias"), []byte(alias+"\n"), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	plug("pci", "0", "pci:virtio")
	plug("pci", "1", "pci:virtio")
	plug("acpi", "0", "")
	var calls [][]string
	l := &loader{sysfs: sysfs, tried: map[string]bool{}, modprobe: func(_ context.Context, args ...string) error {
		calls = append(calls, args[slices.Index(args, "--")+1:])
		plug("virtio", "0", "virtio:net")
		return &exec.ExitError{}
	}}
	if err := errors.Join(l.loadDrivers(t.Context()), l.loadDrivers(t.Context())); err != nil {
		t.Fatal(err)
	}
	if want := [][]string{{"pci:virtio", "qemu_fw_cfg"}, {"virtio:net"}}; !reflect.DeepEqual(calls, want) {
		t.Fatalf("calls = %q, want %q", calls, want)
	}
}

func TestAddsDevice(t *testing.T) {
	for uevent, want := range map[string]bool{
		"add@/devices/pci0\x00ACTION=add\x00MODALIAS=pci:v1\x00":       true,
		"remove@/devices/pci0\x00ACTION=remove\x00MODALIAS=pci:v1\x00": false,
		"add@/devices/virtual/net/veth0\x00ACTION=add\x00":             false,
	} {
		if addsDevice([]byte(uevent)) != want {
			t.Errorf("addsDevice(%q) = %t", uevent, !want)
		}
	}
}
