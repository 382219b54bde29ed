package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The disk's layout, which no release can change.
const (
	efiStart = 1 << 20
	// RootB is where the second slot begins on a node's disk.
	RootB = efiStart + 256<<20 + SlotSize
	// SlotSize is the size of each slot.
	SlotSize = 768 << 20
)

// Tool runs a program that the build needs too, and returns its output.
func Tool(t T, name string, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s", name, args, err, out)
	}
	return string(out)
}

// ReadFile returns a file's content.
func ReadFile(t T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

// FirstExtent returns where a file begins in an erofs image.
func FirstExtent(t T, root, file string) int {
	t.Helper()
	extents := Tool(t, "dump.erofs", "-e", "--path="+file, root)
	// A row has the extent's number, its place in the file, and its place in the image.
	match := regexp.MustCompile(`(?m)^ *0: *0\.\. *\d+ \| *\d+ : *(\d+)\.\.`).FindStringSubmatch(extents)
	if match == nil {
		t.Fatalf("dump.erofs shows no first extent of %s:\n%.2000s", file, extents)
		return 0
	}
	offset, err := strconv.Atoi(match[1])
	must(t, err)
	return offset
}

// BootEntries lists the UKIs on a node's EFI partition. It reads the disk, and does not ask the node.
func (c *Cluster) BootEntries(node string) []string {
	c.t.Helper()
	head := c.TempPath(node + ".efi")
	Tool(c.t, "qemu-img", "dd", "--force-share", "-f", "qcow2", "-O", "raw", "bs=1M", "count=257", "if="+c.Machine(node).Disk, "of="+head)
	entries := strings.Fields(Tool(c.t, "mdir", "-b", "-i", fmt.Sprintf("%s@@%d", head, efiStart), "::EFI/Linux"))
	c.Must(os.Remove(head))
	if len(entries) == 0 {
		c.Must(errors.New(node + " has no boot entry"))
	}
	slices.Sort(entries)
	return entries
}

func tempDir(t T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "keelson-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	return dir
}

func must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
