package long

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/internal/image"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

// TestUpgradeAcrossReleases has steps that can each be selected alone. The
// refusals come second, when the idle slot has an entry to lose.
func TestUpgradeAcrossReleases(t *testing.T) {
	t.Parallel()
	next := harness.GoodImage(t, "v0.2.0")
	c := harness.Create(t, harness.Options{QEMU: true, Etcd: 1})

	c.Run(t, "SettingThatTheOlderImageLacks", func(t *testing.T, c *harness.Cluster) { olderImageLacksASetting(t, c, next) })
	c.Upgrade(next)
	c.Run(t, "Refused", func(t *testing.T, c *harness.Cluster) { badImagesAreRefused(t, c, next) })
	c.Run(t, "LastYearsMedium", func(t *testing.T, c *harness.Cluster) {
		c.Osctl("cluster", "add", "etcd2", "--roles", "etcd")
		c.WaitConsole("etcd2", 0, harness.Banner+harness.BuiltRelease(t).Version)
		steps := c.FollowSteps("etcd2")
		apply := c.Start("apply-config", "--timeout", c.Patience.String())
		steps.Await(apply, harness.StepReboot)
		if joined := c.Logged("added learner", "etcd1"); len(joined) > 0 {
			t.Errorf("%v joined with the old image", joined)
		}
		apply.Wait()
		c.WaitVoters("etcd1", "etcd2")
		c.CheckVersion(next.Version)
	})
}

func badImagesAreRefused(t *testing.T, c *harness.Cluster, running harness.Image) {
	build := func(name string, changes image.Changes) string {
		return harness.BuildImage(t, harness.Recipe{Name: name, Version: "v0.9.0", Changes: changes}).File
	}
	whole := harness.ReadFile(t, harness.GoodImage(t, "v0.3.0").File)
	truncated := c.WriteFile("truncated.oci.tar", whole[:len(whole)/2])
	whole[len(whole)/2] ^= 1
	var minor int
	_, err := fmt.Sscanf(harness.BuiltRelease(t).Kubernetes, "v1.%d.", &minor)
	c.Must(err)

	entries, steps := c.BootEntries("etcd1"), c.FollowSteps("etcd1")
	for _, bad := range []struct{ name, file, words string }{
		{"Unsigned", build("unsigned", image.Changes{Unsigned: true}), `is not signed`},
		{"Damaged", c.WriteFile("damaged.oci.tar", whole), `is damaged`},
		{"Truncated", truncated, `is truncated`},
		{"TooLarge", build("large", image.Changes{PadRoot: harness.SlotSize + 1<<20}), `is too large`},
		{"OtherArchitecture", build("arm64", image.Changes{Architecture: "arm64"}), `is for arm64`},
		{"SkippedMinor", build("skipped", image.Changes{Kubernetes: fmt.Sprintf("v1.%d.0", minor+2)}), `cannot skip a minor version`},
	} {
		c.Run(t, bad.name, func(t *testing.T, c *harness.Cluster) {
			c.Refuses(bad.words, c.UpgradeArgs(bad.file)...)
			if begun := steps.Seen(harness.UpgradeSteps[1:]...); len(begun) > 0 {
				t.Errorf("the node went past its check: %v", begun)
			}
			if now := c.BootEntries("etcd1"); !slices.Equal(now, entries) {
				t.Errorf("the boot entries were %v and now are %v", entries, now)
			}
			c.CheckVersion(running.Version)
		})
	}
}

func olderImageLacksASetting(t *testing.T, c *harness.Cluster, next harness.Image) {
	older := imageWithoutSysctls(t)
	foreign := harness.BuildImage(t, harness.Recipe{Name: "foreign", Version: "v0.2.1", Foreign: true})
	c.Upgrade(older)
	accepted := c.Status("etcd1").Generation
	c.Upgrade(next)
	c.Refuses(`trust\.imageKeys`, c.UpgradeArgs(foreign.File, "--dry-run")...)

	c.EditNode("etcd1", func(node *config.Node) { node.Sysctls = map[string]string{"net.core.somaxconn": "5000"} })
	c.Edit(func(file *config.Cluster) { file.Trust.ImageKeys = []string{foreign.Key} })
	c.Apply()
	newest := c.Status("etcd1").Generation
	c.Osctl(c.RollbackArgs()...)
	c.CheckVersion(older.Version)
	status := c.Status("etcd1")
	if status.Generation != accepted {
		t.Errorf("the node runs generation %d of its settings; want %d", status.Generation, accepted)
	}
	c.Must(harness.Match(`sysctls`, strings.Join(status.Notices, "\n")))
	c.Must(harness.Match(`sysctls`, c.Osctl("status")))
	// Only today's trust knows this builder.
	c.Osctl(c.UpgradeArgs(foreign.File, "--dry-run")...)

	c.Upgrade(next)
	if status := c.Status("etcd1"); status.Generation != newest || len(status.Notices) > 0 {
		t.Errorf("want generation %d again, and no notice: %+v", newest, status)
	}
}

// imageWithoutSysctls stands in for a release from before that setting: in its
// machined, the field has another name.
func imageWithoutSysctls(t *testing.T) harness.Image {
	machined, tag := harness.BuiltMachined(t), []byte(`json:"sysctls,omitempty"`)
	if !bytes.Contains(machined, tag) {
		t.Fatalf("machined has no field with the tag %s", tag)
	}
	return harness.BuildImage(t, harness.Recipe{Name: "older", Version: "v0.1.5", Changes: image.Changes{
		Files: map[string][]byte{layout.Machined: bytes.ReplaceAll(machined, tag, []byte(`json:"unknown,omitempty"`))},
	}})
}
