package boot

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/test/harness"
)

const blockSize = 4096

func TestAlteredRootIsRefused(t *testing.T) {
	t.Parallel()
	image := alteredImage(t)
	c := harness.Plan(t, harness.Options{QEMU: true, Etcd: 1, Blank: true, Flags: []string{"--image", image}})
	// This waits for a node that never answers, until the test ends.
	c.Background("osctl", c.CreateArgs()...)

	c.WaitConsole("etcd1", 0, `verity: data block \d+ of the root file system on ROOT-A .*has been altered`)
	c.WaitConsole("etcd1", 0, `machined .*; starting it again`)
	if console := c.Console("etcd1"); strings.Contains(console, "keelson: version") {
		t.Errorf("machined ran from an altered block:\n%s", console)
	}
}

// alteredImage returns a copy of the disk image in which the first block of
// machined is overwritten. That block is read before any of machined can run.
func alteredImage(t *testing.T) string {
	t.Helper()
	original, root := harness.Artifact(t, "keelson-amd64.qcow2"), harness.Artifact(t, "keelson-amd64.erofs")
	image := filepath.Join(t.TempDir(), "altered.qcow2")
	if err := os.WriteFile(image, harness.ReadFile(t, original), 0o600); err != nil {
		t.Fatal(err)
	}
	offset := rootOffset(t, original, harness.ReadFile(t, root)[:blockSize]) + harness.FirstExtent(t, root, layout.Machined)
	harness.Tool(t, "qemu-io", "-f", "qcow2", "-c", fmt.Sprintf("write -P 0x5a %d %d", offset, blockSize), image)
	return image
}

// rootOffset finds the partition that begins with the root's first block.
func rootOffset(t *testing.T, image string, firstBlock []byte) int {
	t.Helper()
	raw := filepath.Join(t.TempDir(), "disk.raw")
	harness.Tool(t, "qemu-img", "convert", "-f", "qcow2", "-O", "raw", image, raw)
	disk, err := os.Open(raw)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = disk.Close() }()
	const alignment = 1 << 20
	block := make([]byte, blockSize)
	for offset := 0; ; offset += alignment {
		if _, err := disk.ReadAt(block, int64(offset)); err != nil {
			t.Fatalf("%s does not hold the root of this build: %v", image, err)
		}
		if bytes.Equal(block, firstBlock) {
			return offset
		}
	}
}
