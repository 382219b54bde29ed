package terminal

import (
	"bufio"
	"bytes"
	"io"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/creack/pty"
	"github.com/hinshun/vt10x"
	"golang.org/x/term"
)

// T is the part of testing.T that a Terminal needs. Fatalf must not return.
type T interface {
	Helper()
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// Terminal is a program on a pseudo-terminal, and the screen that it has drawn.
type Terminal struct {
	// Patience is the deadline of every wait.
	Patience time.Duration

	t        T
	cmd      *exec.Cmd
	keyboard *os.File
	screen   vt10x.Terminal
	received recording
	// modes are those of the line before the program started.
	modes *term.State
	// ended is closed once the program has exited and all its output is on the screen.
	ended chan struct{}
}

// Start runs cmd on a new terminal, and kills it when the test ends. Standard
// streams that cmd already has are left as they are, but for its input.
func Start(t T, cmd *exec.Cmd, columns, rows int) *Terminal {
	t.Helper()
	keyboard, line, err := pty.Open()
	if err != nil {
		t.Fatalf("open a pseudo-terminal: %v", err)
	}
	s := &Terminal{Patience: time.Minute, t: t, cmd: cmd, keyboard: keyboard, screen: vt10x.New(), ended: make(chan struct{})}
	s.Resize(columns, rows)
	s.modes = s.lineModes()
	cmd.Env = append([]string{"TERM=xterm-256color"}, cmd.Env...)
	cmd.Stdin, cmd.SysProcAttr = line, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	for _, stream := range []*io.Writer{&cmd.Stdout, &cmd.Stderr} {
		if *stream == nil {
			*stream = line
		}
	}
	s.must(cmd.Start())
	s.must(line.Close())
	go func() {
		defer close(s.ended)
		for output := bufio.NewReader(io.TeeReader(keyboard, &s.received)); s.screen.Parse(output) == nil; {
			continue
		}
		_ = cmd.Wait() // Wait reports the exit code.
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // It may have exited.
		<-s.ended
		s.must(keyboard.Close())
	})
	return s
}

func (s *Terminal) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("%s on a terminal: %v", s.cmd, err)
	}
}

func (s *Terminal) lineModes() *term.State {
	s.t.Helper()
	modes, err := term.GetState(int(s.keyboard.Fd()))
	s.must(err)
	return modes
}

// What a terminal sends for keys that are no letters.
const (
	Up       = "\x1b[A"
	Down     = "\x1b[B"
	Right    = "\x1b[C"
	Left     = "\x1b[D"
	PageUp   = "\x1b[5~"
	PageDown = "\x1b[6~"
	Home     = "\x1b[H"
	End      = "\x1b[F"
	Enter    = "\r"
	ControlC = "\x03"
	ControlD = "\x04"
)

// Type sends keys to the program.
func (s *Terminal) Type(keys string) {
	s.t.Helper()
	_, err := s.keyboard.WriteString(keys)
	s.must(err)
}

// Signal sends a signal to the program.
func (s *Terminal) Signal(signal os.Signal) {
	s.t.Helper()
	s.must(s.cmd.Process.Signal(signal))
}

// Resize changes the size of the window, of which the kernel tells the program.
func (s *Terminal) Resize(columns, rows int) {
	s.t.Helper()
	s.screen.Resize(columns, rows)
	s.must(pty.Setsize(s.keyboard, &pty.Winsize{Cols: uint16(columns), Rows: uint16(rows)}))
}

// Text returns the screen's rows, without the spaces that end them.
func (s *Terminal) Text() string {
	rows := strings.Split(strings.TrimSuffix(s.screen.String(), "\n"), "\n")
	for i, row := range rows {
		rows[i] = strings.TrimRight(row, " ")
	}
	return strings.Join(rows, "\n")
}

// Received returns every byte that the program has sent to the terminal.
func (s *Terminal) Received() string { return s.received.String() }

// Await waits until the screen matches all the regular expressions at once, and
// returns it. In them, ^ and $ match at the ends of a row.
func (s *Terminal) Await(patterns ...string) string {
	s.t.Helper()
	for deadline := time.Now().Add(s.Patience); ; time.Sleep(20 * time.Millisecond) {
		// Asked before the screen is read, so that the program's last words are on it.
		ended := s.hasEnded()
		text, missing := s.Text(), ""
		for _, pattern := range patterns {
			if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
				missing = pattern
			}
		}
		if missing == "" {
			return text
		}
		if ended {
			s.t.Fatalf("%s ended with %s, and nothing matches %q on the screen:\n%s", s.cmd, s.cmd.ProcessState, missing, text)
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("after %s, nothing matches %q on the screen:\n%s", s.Patience, missing, text)
		}
	}
}

func (s *Terminal) hasEnded() bool {
	select {
	case <-s.ended:
		return true
	default:
		return false
	}
}

// Wait returns the program's exit code, and checks that it has left the terminal as it found it.
func (s *Terminal) Wait() int {
	s.t.Helper()
	select {
	case <-s.ended:
	case <-time.After(s.Patience):
		s.t.Fatalf("%s still runs after %s:\n%s", s.cmd, s.Patience, s.Text())
	}
	if modes := s.lineModes(); !reflect.DeepEqual(modes, s.modes) {
		s.t.Errorf("the line's modes were %+v, and are left as %+v", s.modes, modes)
	}
	if mode := s.screen.Mode(); mode != vt10x.ModeWrap {
		s.t.Errorf("the screen is left in mode %b, with the cursor hidden, on the other screen or the like", mode)
	}
	return s.cmd.ProcessState.ExitCode()
}

type recording struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (r *recording) Write(data []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.data.Write(data)
}

func (r *recording) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.data.String()
}
