package harness

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"time"
)

// Process is a run of a command that a test watches or interferes with.
type Process struct {
	c              *Cluster
	line           string
	args           []string
	process        *os.Process
	stdout, stderr lockedBuffer
	exited         chan struct{}
	err            error
}

// Start starts osctl, and interrupts it when the test ends.
func (c *Cluster) Start(args ...string) *Process {
	c.t.Helper()
	p := c.start("osctl "+strings.Join(args, " "), c.command(c.t.Context(), "osctl", args...))
	p.args = args
	return p
}

func (c *Cluster) start(line string, cmd *exec.Cmd) *Process {
	c.t.Helper()
	p := &Process{c: c, line: line, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	c.Must(cmd.Start())
	p.process = cmd.Process
	go func() {
		defer close(p.exited)
		if err := cmd.Wait(); err != nil {
			p.err = &CommandError{Line: p.String(), Stdout: p.stdout.String(), Stderr: p.stderr.String(), Err: err}
		}
	}()
	c.t.Cleanup(func() {
		<-p.exited
		if c.t.Failed() {
			c.t.Logf("$ %s\n%s", p, tail(p.Output(), diagnosisLines))
		}
	})
	return p
}

func (p *Process) String() string { return p.line }

// PID returns its process ID.
func (p *Process) PID() int { return p.process.Pid }

// Output returns all that it has printed so far.
func (p *Process) Output() string { return p.stderr.String() + p.stdout.String() }

// Exited reports whether it has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Wait waits for it to succeed.
func (p *Process) Wait() {
	p.c.t.Helper()
	p.c.Must(p.result())
}

// WaitRefusal waits for it to fail as Cluster.Refuses demands.
func (p *Process) WaitRefusal(words string) {
	p.c.t.Helper()
	p.c.checkRefusal(words, p.args, p.result())
}

func (p *Process) result() error {
	p.c.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(p.c.Patience + grace):
		p.c.t.Fatalf("%s has not ended", p)
	}
	return p.err
}

// Kill ends it with SIGKILL, so that it can tidy nothing up.
func (p *Process) Kill() {
	p.c.t.Helper()
	if err := p.process.Kill(); !errors.Is(err, os.ErrProcessDone) {
		p.c.Must(err)
	}
	<-p.exited
}
