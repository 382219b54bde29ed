package boot

import (
	"bufio"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/layout"
)

// supervised is a supervisor whose machined is a shell script.
type supervised struct {
	*supervisor
	t      *testing.T
	lines  *bufio.Scanner
	result chan string
}

// supervise gives the script the power file's path in $POWER.
func supervise(t *testing.T, limit time.Duration, script string) supervised {
	t.Helper()
	dir := t.TempDir()
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := r.SetReadDeadline(time.Now().Add(time.Minute)); err != nil {
		t.Fatal(err)
	}
	sig := signals{power: make(chan os.Signal, 2), child: make(chan os.Signal, 1), forward: make(chan os.Signal, 1), hurry: make(chan struct{})}
	signal.Notify(sig.child, syscall.SIGCHLD)
	t.Cleanup(func() {
		signal.Stop(sig.child)
		_, _ = r.Close(), w.Close()
	})
	s := supervised{newSupervisor(w, w, sig), t, bufio.NewScanner(r), make(chan string, 1)}
	s.argv = []string{"/bin/sh", "-c", script}
	s.powerFile, s.shutdownLimit = filepath.Join(dir, "power"), limit
	s.env = []string{"PATH=/usr/bin:/bin", "POWER=" + s.powerFile}
	go func() { s.result <- s.run() }()
	return s
}

// expect reads the console up to a line that contains text.
func (s supervised) expect(text string) {
	s.t.Helper()
	for s.lines.Scan() {
		s.t.Log(s.lines.Text())
		if strings.Contains(s.lines.Text(), text) {
			return
		}
	}
	s.t.Fatalf("the console never showed %q: %v", text, s.lines.Err())
}

func (s supervised) expectResult(want string) {
	s.t.Helper()
	if got := <-s.result; got != want {
		s.t.Errorf("the supervisor ended with %q, want %q", got, want)
	}
}

// idle ends a script. A shell runs its traps only between commands.
const idle = `echo ready; while :; do sleep 0.01; done`

func TestShutdownIsAnnouncedBeforeItIsSignalled(t *testing.T) {
	for sig, want := range map[syscall.Signal]string{
		syscall.SIGTERM: layout.PowerOff, syscall.SIGUSR2: layout.PowerOff, syscall.SIGINT: layout.PowerReboot,
	} {
		s := supervise(t, time.Minute, `trap 'echo "saw $(cat $POWER)."; exit 0' TERM; `+idle)
		s.expect("ready")
		s.signals.power <- sig
		s.expect("saw " + want + ".")
		s.expectResult(want)
	}
}

func TestMachinedComesBackEvenAfterACleanExit(t *testing.T) {
	s := supervise(t, time.Minute, `trap 'exit 0' TERM HUP; `+idle)
	s.expect("ready")
	s.signals.forward <- syscall.SIGHUP
	s.expect("exited with status 0; starting it again")
	s.expect("ready")
	s.signals.forward <- syscall.SIGKILL
	s.expect("(killed); starting it again")
	s.expect("ready")
	s.signals.power <- syscall.SIGTERM
	s.expectResult(layout.PowerOff)
}

func TestCrashInShutdownGetsAnotherTry(t *testing.T) {
	s := supervise(t, time.Minute, `if [ -e $POWER ]; then echo resumed; exit 0; fi; trap 'exit 3' TERM; `+idle)
	s.expect("ready")
	s.signals.power <- syscall.SIGINT
	s.expect("exited with status 3")
	s.expect("resumed")
	s.expectResult(layout.PowerReboot)
}

func TestBrokenMachinedDoesNotHoldUpShutdown(t *testing.T) {
	s := supervise(t, time.Minute, `exit 1`)
	s.expect("exited with status 1")
	s.signals.power <- syscall.SIGTERM
	s.expect("shutting down without it")
	s.expectResult(layout.PowerOff)
}

func TestHungMachinedDoesNotHoldUpShutdown(t *testing.T) {
	s := supervise(t, time.Millisecond, `trap '' TERM; `+idle)
	s.expect("ready")
	s.signals.power <- syscall.SIGTERM
	s.expect("going on without it")
	s.expectResult(layout.PowerOff)
	s.signal(syscall.SIGKILL)
	if _, err := syscall.Wait4(s.pid, nil, 0, nil); err != nil {
		t.Error(err)
	}
}

func TestRefusesToRunAsAnotherProcess(t *testing.T) {
	if code := Main(); code != 2 {
		t.Errorf("Main() = %d, want 2", code)
	}
}

func TestStateAlwaysRestartsUntilAskedAndThenEnds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var s state
		ranFor := rapid.SampledFrom([]time.Duration{0, time.Second, steadyRun, time.Hour})
		for range rapid.IntRange(0, 100).Draw(t, "exits") {
			ran := ranFor.Draw(t, "ran")
			delay, restart := s.exited(rapid.Bool().Draw(t, "clean"), ran)
			if !restart || delay < firstRestartDelay || delay > lastRestartDelay || ran >= steadyRun && delay != firstRestartDelay {
				t.Fatalf("after a run of %s: restart %t in %s", ran, restart, delay)
			}
		}
		power := rapid.SampledFrom([]string{layout.PowerOff, layout.PowerReboot})
		first := power.Draw(t, "first")
		if !s.request(first) || s.request(power.Draw(t, "second")) || s.power != first {
			t.Fatalf("the first request, %s, does not stand", first)
		}
		for exits := 1; ; exits++ {
			clean := rapid.Bool().Draw(t, "clean")
			_, restart := s.exited(clean, ranFor.Draw(t, "ran"))
			if want := !clean && exits < maxShutdownCrashes; restart != want {
				t.Fatalf("exit %d of the shutdown, clean %t: restart is %t", exits, clean, restart)
			}
			if !restart {
				return
			}
		}
	})
}
