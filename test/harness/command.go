package harness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"
)

// grace lets a command report its own time-out, which says more than ours.
const grace = 30 * time.Second

// CommandError is a command that did not exit with 0.
type CommandError struct {
	Line           string
	Stdout, Stderr string
	Err            error
}

func (e *CommandError) Error() string {
	return fmt.Sprintf("%s: %v\n%s", e.Line, e.Err, tail(e.Stdout+e.Stderr, 30))
}

// Unwrap returns the error from os/exec.
func (e *CommandError) Unwrap() error { return e.Err }

// Osctl runs osctl on the cluster, and returns its standard output.
func (c *Cluster) Osctl(args ...string) string {
	c.t.Helper()
	start := time.Now()
	out, err := c.TryOsctl(args...)
	c.Must(err)
	if took := time.Since(start); took > time.Second {
		c.t.Logf("%5.1fs osctl %s", took.Seconds(), strings.Join(args, " "))
	}
	return out
}

// TryOsctl is Osctl for a command that may fail.
func (c *Cluster) TryOsctl(args ...string) (string, error) {
	return c.run(c.t.Context(), "osctl", args...)
}

// Kubectl runs upstream's kubectl on the cluster, and returns its standard output.
func (c *Cluster) Kubectl(args ...string) string {
	c.t.Helper()
	out, err := c.TryKubectl(args...)
	c.Must(err)
	return out
}

// TryKubectl is Kubectl for a command that may fail.
func (c *Cluster) TryKubectl(args ...string) (string, error) {
	return c.run(c.t.Context(), "kubectl", args...)
}

// rawWords mark the errors of libraries, which must never reach a person.
var rawWords = regexp.MustCompile(`rpc error|x509:|tls: |panic:`)

// Refuses runs osctl, which must exit with 1 and explain itself in words that
// match the regular expression.
func (c *Cluster) Refuses(words string, args ...string) {
	c.t.Helper()
	_, err := c.TryOsctl(args...)
	c.checkRefusal(words, args, err)
}

func (c *Cluster) checkRefusal(words string, args []string, err error) {
	c.t.Helper()
	failure, failed := errors.AsType[*CommandError](err)
	if !failed {
		c.t.Fatalf("osctl %s succeeded; want it refused with %q", strings.Join(args, " "), words)
		return
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 1 {
		c.t.Fatalf("want exit status 1: %v", err)
	}
	if !regexp.MustCompile(words).MatchString(failure.Stderr) {
		c.t.Fatalf("want a message that matches %q: %v", words, err)
	}
	if raw := rawWords.FindString(failure.Stderr); raw != "" {
		c.t.Errorf("the message holds a library's words, %q: %v", raw, err)
	}
}

// Background starts osctl or kubectl, and interrupts it when the test ends. The
// returned function gives all that it has printed so far.
func (c *Cluster) Background(program string, args ...string) (output func() string) {
	c.t.Helper()
	var printed lockedBuffer
	cmd := c.command(c.t.Context(), program, args...)
	cmd.Stdout, cmd.Stderr = &printed, &printed
	c.Must(cmd.Start())
	c.t.Cleanup(func() { _ = cmd.Wait() }) // An interrupted command reports failure.
	return printed.String
}

func (c *Cluster) run(ctx context.Context, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, c.Patience+grace)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := c.command(ctx, program, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		line := program + " " + strings.Join(args, " ")
		return stdout.String(), &CommandError{Line: line, Stdout: stdout.String(), Stderr: stderr.String(), Err: errors.Join(err, ctx.Err())}
	}
	return stdout.String(), nil
}

func (c *Cluster) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	path := built(c.t, "bin", program)
	if program == "osctl" && c.Installed != "" {
		path = c.Installed
	}
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir, cmd.SysProcAttr = c.root, &syscall.SysProcAttr{Credential: c.user}
	// Nothing is inherited but PATH: no key, proxy or kubeconfig of whoever runs the tests.
	cmd.Env = append([]string{
		"PATH=" + os.Getenv("PATH"),
		"HOME=" + c.root,
		"OSCTL_HOME=" + c.Home,
		"OSCTL_CLUSTER=" + c.File(),
		"OSCTL_ACCEL=tcg",
		"KUBECONFIG=" + c.Kubeconfig(),
	}, c.Env...)
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = grace
	return cmd
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
