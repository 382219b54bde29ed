package long

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

// TestKernelArgumentsAndModules boots an image that make built with both, once.
func TestKernelArgumentsAndModules(t *testing.T) {
	const node, version, arguments = "etcd1", "v0.0.1-kernel", `loop.max_loop=3 acpi_osi="Keelson test"`
	makeImage := func(arguments string) (string, error) {
		cmd := exec.CommandContext(t.Context(), "make", "-C", harness.Checkout(t), "image", "VERSION="+version, "KERNEL_ARGS="+arguments, "KERNEL_MODULES=ip_vs")
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	if out, err := makeImage("quiet rdinit=/bin/sh"); err == nil || !strings.Contains(out, `KERNEL_ARGS cannot have "rdinit=/bin/sh"`) {
		t.Fatalf("another init is not refused: %v\n%s", err, out)
	}
	if out, err := makeImage(arguments); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	images := filepath.Join(harness.Checkout(t), "_out", "images", "keelson-"+version+"-amd64")
	t.Cleanup(func() {
		for _, ending := range []string{".oci.tar", ".qcow2", ".iso", ".erofs"} {
			_ = os.Remove(images + ending) // One that is left does no harm.
		}
	})
	c := harness.Create(t, harness.Options{QEMU: true, Etcd: 1, Flags: []string{"--image", images + ".qcow2"}})
	c.Patience = 5 * time.Minute
	read := func(c *harness.Cluster, file string) string {
		return strings.TrimSpace(c.Osctl("cat", file, "-n", node))
	}
	type modules = map[string]config.KernelModule
	with := func(name, value string) config.KernelModule {
		return config.KernelModule{Parameters: map[string]string{name: value}}
	}
	set := func(c *harness.Cluster, wanted modules, sysctls map[string]string) {
		c.EditNode(node, func(n *config.Node) { n.KernelModules, n.Sysctls = wanted, sysctls })
	}
	// Both modules make as many disks as a parameter says.
	disks := func(c *harness.Cluster) string {
		table := read(c, "/proc/diskstats")
		return fmt.Sprintf("nbd=%d loop=%d", strings.Count(table, " nbd"), strings.Count(table, " loop"))
	}
	const buckets = "/proc/sys/net/netfilter/nf_conntrack_buckets"
	bootID, loaded, usualBuckets := read(c, "/proc/sys/kernel/random/boot_id"), loadedModules(read(c, "/proc/modules")), read(c, buckets)

	c.Run(t, "ArgumentsReachTheKernel", func(_ *testing.T, c *harness.Cluster) {
		c.Must(harness.Match(arguments+" keelson.roothash=", read(c, "/proc/cmdline")))
	})
	c.Run(t, "ModulesAreLoaded", func(_ *testing.T, c *harness.Cluster) {
		set(c, modules{
			"nbd": with("nbds_max", "2"), "ip_vs": {}, "loop": {}, "nvme-tcp": {},
			// The first is loaded at boot, and the second is no module at all.
			"nf_conntrack": with("hashsize", "1024"), "printk": with("time", "N"),
		}, map[string]string{"net.ipv4.vs.amemthresh": "999"})
		c.Apply()
		c.Must(harness.Match(`^nbd=2 loop=3 999 1024$`, disks(c)+" "+read(c, "/proc/sys/net/ipv4/vs/amemthresh")+" "+read(c, buckets)))
	})
	c.Run(t, "AParameterChanges", func(_ *testing.T, c *harness.Cluster) {
		set(c, modules{"nbd": with("nbds_max", "5")}, nil)
		c.Apply()
		c.Must(harness.Match(`^nbd=5 loop=0$`, disks(c)))
	})
	c.Run(t, "TheNodeSaysWhatItCannotDo", func(_ *testing.T, c *harness.Cluster) {
		for words, bad := range map[string]modules{
			"has no kernel module zfs.*KERNEL_MODULES=zfs": {"zfs": {}},
			"nbd has no parameter typo":                    {"nbd": with("typo", "1")},
			"refuses module nbd":                           {"nbd": with("nbds_max", "many")},
			"KERNEL_ARGS=nf_conntrack.expect_hashsize=7":   {"nf_conntrack": with("expect_hashsize", "7")},
		} {
			set(c, bad, nil)
			c.Refuses(words, "apply-config")
		}
	})
	c.Run(t, "ModulesGo", func(t *testing.T, c *harness.Cluster) {
		set(c, nil, nil)
		c.Apply()
		c.Must(harness.Match("^"+usualBuckets+"$", read(c, buckets)))
		if now := loadedModules(read(c, "/proc/modules")); now != loaded {
			t.Errorf("the node had the modules\n%s\nand now has\n%s", loaded, now)
		}
		if now := read(c, "/proc/sys/kernel/random/boot_id"); now != bootID {
			t.Error("the node has rebooted")
		}
	})
}

func loadedModules(table string) string {
	var names []string
	for line := range strings.Lines(table) {
		names = append(names, strings.Fields(line)[0])
	}
	return strings.Join(names, " ")
}
