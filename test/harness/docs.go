package harness

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

var shellBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)\n```$")

// DocCommands returns the one block of shell commands on a page of the docs that holds the words.
func DocCommands(t T, page, words string) string {
	t.Helper()
	var found []string
	for _, block := range shellBlock.FindAllStringSubmatch(string(ReadFile(t, filepath.Join(Checkout(t), "docs", page))), -1) {
		if strings.Contains(block[1], words) {
			found = append(found, block[1])
		}
	}
	if len(found) != 1 {
		t.Fatalf("docs/%s has %d blocks of commands with %q; want one", page, len(found), words)
	}
	return found[0]
}

// Shell runs a script in the cluster's folder, with osctl and kubectl in its PATH, and returns its output.
func (c *Cluster) Shell(script string, env ...string) string {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), c.Patience+grace)
	defer cancel()
	out, err := c.shell(ctx, script, env).CombinedOutput()
	if err != nil {
		c.t.Fatalf("%s: %v\n%s", script, err, tail(string(out), diagnosisLines))
	}
	return string(out)
}

// StartShell starts one command as Shell would, and kills it when the test ends.
func (c *Cluster) StartShell(command string, env ...string) *Process {
	c.t.Helper()
	name, _, _ := strings.Cut(command, " ")
	return c.start(name, c.shell(c.t.Context(), "exec "+command, env))
}

func (c *Cluster) shell(ctx context.Context, script string, env []string) *exec.Cmd {
	c.Must(os.MkdirAll(c.Dir, 0o700))
	cmd := exec.CommandContext(ctx, "sh", "-ec", script)
	cmd.Dir, cmd.WaitDelay = c.Dir, grace
	path := built(c.t, "bin") + ":" + os.Getenv("PATH") + ":/usr/sbin"
	cmd.Env = append([]string{"PATH=" + path, "HOME=" + c.root, "OSCTL_HOME=" + c.Home}, env...)
	return cmd
}
