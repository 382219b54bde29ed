package boot

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/keelson-os/keelson/internal/layout"
)

// supervisor keeps machined running and reaps every child.
type supervisor struct {
	argv, env     []string
	powerFile     string
	shutdownLimit time.Duration
	console       io.Writer
	output        *os.File // machined's standard output and error
	signals       signals

	state   state
	pid     int // 0 while machined is not running
	started time.Time
	restart <-chan time.Time
	done    bool
}

func newSupervisor(console io.Writer, output *os.File, sig signals) *supervisor {
	return &supervisor{
		argv:          []string{layout.Machined},
		env:           []string{searchPath},
		powerFile:     layout.PowerFile,
		shutdownLimit: 5 * time.Minute,
		console:       console,
		output:        output,
		signals:       sig,
	}
}

// run returns layout.PowerOff or layout.PowerReboot once machined has shut the
// node down, or has had its chance to.
func (s *supervisor) run() string {
	var deadline <-chan time.Time
	s.start()
	for !s.done {
		select {
		case <-s.restart:
			s.start()
		case <-s.signals.child:
			s.reap()
		case sig := <-s.signals.forward:
			s.signal(sig)
		case sig := <-s.signals.power:
			// An exit from before the request must not count as its answer.
			s.reap()
			if s.state.request(powerFor(sig)) {
				deadline = time.After(s.shutdownLimit)
				s.beginShutdown()
			}
		case <-s.signals.hurry:
			say(s.console, "machined has not stopped the node; going on without it")
			s.state.request(layout.PowerReboot)
			s.done = true
		case <-deadline:
			say(s.console, "machined has not stopped the node within %s; going on without it", s.shutdownLimit)
			s.done = true
		}
	}
	return s.state.power
}

func (s *supervisor) start() {
	s.started = time.Now()
	pid, err := s.spawn()
	if err != nil {
		s.exited(false, fmt.Sprintf("cannot start (%v)", err))
		return
	}
	s.pid = pid
}

// spawn avoids os/exec, whose Wait would race with the reaper.
func (s *supervisor) spawn() (int, error) {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return 0, err
	}
	defer func() { _ = null.Close() }()
	return syscall.ForkExec(s.argv[0], s.argv, &syscall.ProcAttr{
		Dir:   "/",
		Env:   s.env,
		Files: []uintptr{null.Fd(), s.output.Fd(), s.output.Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
}

func (s *supervisor) reap() {
	reap(func(pid int, status syscall.WaitStatus) {
		if pid != s.pid {
			return
		}
		s.pid = 0
		if status.Signaled() {
			s.exited(false, fmt.Sprintf("ended by a signal (%s)", status.Signal()))
		} else {
			s.exited(status.ExitStatus() == 0, fmt.Sprintf("exited with status %d", status.ExitStatus()))
		}
	})
}

func (s *supervisor) exited(clean bool, how string) {
	delay, restart := s.state.exited(clean, time.Since(s.started))
	switch {
	case restart:
		say(s.console, "machined %s; starting it again in %s", how, delay)
		s.restart = time.After(delay)
	case !clean:
		say(s.console, "machined %s; shutting down without it", how)
	}
	s.done = !restart
}

// beginShutdown signals only the machined of this moment. A later one finds the
// power file when it starts.
func (s *supervisor) beginShutdown() {
	say(s.console, "shutting down (%s)", s.state.power)
	tmp := s.powerFile + ".new"
	err := os.WriteFile(tmp, []byte(s.state.power), 0o644)
	if err == nil {
		err = os.Rename(tmp, s.powerFile)
	}
	if err != nil {
		say(s.console, "cannot tell machined to stop the services: %v", err)
	}
	s.signal(syscall.SIGTERM)
}

func (s *supervisor) signal(sig os.Signal) {
	number, ok := sig.(syscall.Signal)
	if !ok || s.pid == 0 {
		return
	}
	if err := syscall.Kill(s.pid, number); err != nil {
		say(s.console, "cannot signal machined: %v", err)
	}
}

// reap collects the children that have exited, and reports whether any remain.
func reap(exited func(pid int, status syscall.WaitStatus)) (remain bool) {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return false
		case pid == 0:
			return true
		default:
			exited(pid, status)
		}
	}
}
