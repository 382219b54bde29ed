package boot

import (
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/test/harness"
)

const hostPod = "host"

func TestKubernetesNode(t *testing.T) {
	t.Parallel()
	c := harness.Create(t, harness.Options{QEMU: true, ControlPlanes: 1})
	c.CheckNodes("cp1")
	c.LoadDemo()
	c.Must(c.API().Create(t.Context(), harness.Namespace+"/pods", harness.HostPod(hostPod, "cp1")))

	c.Run(t, "Workload", func(_ *testing.T, c *harness.Cluster) { c.CheckWorkload() })
	c.WaitPod(hostPod)
	c.Run(t, "NothingPulled", func(_ *testing.T, c *harness.Cluster) { c.CheckNothingPulled("cp1") })
	c.Run(t, "RootIsReadOnly", rootIsReadOnly)
	c.Run(t, "RootHasNoInterpreter", rootHasNoInterpreter)
}

func rootIsReadOnly(t *testing.T, c *harness.Cluster) {
	for _, file := range []string{"/new", "/usr/bin/new", "/etc/passwd"} {
		if out := c.Exec(hostPod, "touch "+harness.HostRoot+file+" 2>&1 || true"); !strings.Contains(out, "Read-only file system") {
			t.Errorf("touch %s: got %q; want a read-only file system", file, out)
		}
	}
	c.Must(harness.Match(`(?m)^\S+ / erofs ro`, c.Exec(hostPod, "cat /proc/1/mounts")))
}

var interpreter = regexp.MustCompile(`^((a|ba|c|da|fi|k|mk|rba|tc|z)?sh|busybox|toybox|[gmn]?awk|sed|(python|perl|ruby|lua|php|tclsh|node)[0-9.]*)$`)

func rootHasNoInterpreter(t *testing.T, c *harness.Cluster) {
	files := c.Exec(hostPod, "cd "+harness.HostRoot+"; find . -xdev ! -type d")
	if !strings.Contains(files, "./usr/bin/machined") {
		t.Fatalf("this is not the node's root:\n%s", files)
	}
	for file := range strings.SplitSeq(files, "\n") {
		if interpreter.MatchString(path.Base(file)) {
			t.Errorf("the root holds %s", file)
		}
	}
	// Given several files, head puts "==> name <==" before each.
	starts := c.Exec(hostPod, "cd "+harness.HostRoot+"; find . -xdev -type f -perm -100 -exec head -c4 {} +")
	c.Must(harness.Match(`machined <==\n\x7fELF`, starts))
	for _, script := range regexp.MustCompile(`==> (.*) <==\n#!`).FindAllStringSubmatch(starts, -1) {
		t.Errorf("the root holds the script %s", script[1])
	}
}
