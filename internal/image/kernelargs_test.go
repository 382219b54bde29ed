package image

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/boot"
	"github.com/keelson-os/keelson/internal/layout"
)

func TestKernelArgsThatBreakTheBootAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"quiet keelson.roothash=00":             "dm-verity",
		"dm-verity.require_signatures=1":        "dm-verity",
		"root=/dev/sda":                         "dm-verity",
		"rdinit=/bin/sh":                        "how init starts",
		layout.PlatformEnv + "=namespace":       "how init starts",
		`"rdinit=/bin/sh"`:                      "not NAME",
		"a -- b":                                "not NAME",
		"a=\u00e9":                              "in ASCII",
		`a="b c`:                                "never closed",
		"panic=0":                               "fall back",
		"nomodule":                              "turns off",
		"module_blacklist=nouveau,dm-verity":    "init needs dm_verity",
		"efi=debug,noruntime":                   "firmware",
		strings.Repeat("a ", maxKernelArgs/2+1): "shorten it",
	} {
		if err := checkKernelArgs(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %q", text, err, want)
		}
	}
}

func TestOrdinaryKernelArgsPass(t *testing.T) {
	want := []string{"intel_iommu=on", "isolcpus=2-5,7", "nosmt", `acpi_osi="Windows 2020"`, "module_blacklist=nouveau", "console=ttyS1,115200n8", "init_on_free=1"}
	text := " " + strings.Join(want, " \n\t")
	if err := checkKernelArgs(text); err != nil || !slices.Equal(splitKernelArgs(text), want) {
		t.Errorf("got %q and %v", splitKernelArgs(text), err)
	}
}

func TestNoKernelArgsChangeTheRoot(t *testing.T) {
	root := boot.Root{Hash: [32]byte{1}, Blocks: 1<<32 - 1}
	if size := len(strings.Join(kernelParameters, " ")+"  "+root.Cmdline()) + maxKernelArgs; size >= 2048 {
		t.Errorf("the longest command line has %d bytes", size)
	}
	pieces := rapid.SampledFrom([]string{"a", "=", `"`, " ", "keelson.rootblocks=1", "-", `a="`})
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(pieces, 0, 6).Draw(t, "pieces"), "")
		if checkKernelArgs(text) != nil {
			return
		}
		if got, err := boot.ParseRoot(commandLine(text, root, nil)); err != nil || got != root {
			t.Fatalf("%q gives %v and %v", text, got, err)
		}
	})
}
