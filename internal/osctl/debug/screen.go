package debug

import (
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"

	"golang.org/x/term"

	containersv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/containers/v1"
)

// modeChange matches a program's switch of one of the terminal's private modes.
var modeChange = regexp.MustCompile(`\x1b\[\?(\d{1,4})([hl])`)

// usualModes are how a shell expects to find the modes that full-screen programs
// change: cursor keys, the cursor, the other screen, the mouse and pasting.
var usualModes = map[string]string{"1": "l", "25": "h", "47": "l", "1047": "l", "1049": "l", "1000": "l", "1002": "l", "1003": "l", "1006": "l", "2004": "l"}

// screen is the operator's terminal, or whatever stands in its place.
type screen struct {
	in  io.Reader
	out io.Writer
	// before is the state of a terminal that is now raw.
	before *term.State
	// changed lists the modes that are not as usual.
	changed []string
	// tail is the end of the output so far, where a sequence may have been cut.
	tail []byte
}

// descriptor returns -1 for a stream that is no file.
func descriptor[Stream any](stream Stream) int {
	if file, ok := any(stream).(*os.File); ok {
		return int(file.Fd())
	}
	return -1
}

// IsTerminal reports whether a reader or writer is a terminal.
func IsTerminal[Stream any](stream Stream) bool { return term.IsTerminal(descriptor(stream)) }

func (s *screen) size() *containersv1.TerminalSize {
	for _, fd := range []int{descriptor(s.out), descriptor(s.in)} {
		if columns, rows, err := term.GetSize(fd); err == nil && columns > 0 {
			return &containersv1.TerminalSize{Columns: uint32(columns), Rows: uint32(rows)}
		}
	}
	return &containersv1.TerminalSize{Columns: 80, Rows: 24}
}

// watch tells the size now, and at every change.
func (s *screen) watch(ctx context.Context, tell func(*containersv1.TerminalSize) error) {
	changes, stop := resizes()
	defer stop()
	for tell(s.size()) == nil {
		select {
		case <-ctx.Done():
			return
		case <-changes:
		}
	}
}

// takeOver has every key go to the container, Control-C included.
func (s *screen) takeOver() (err error) {
	if IsTerminal(s.in) {
		if s.before, err = term.MakeRaw(descriptor(s.in)); err != nil {
			return fmt.Errorf("cannot take over the terminal (%w); try --tty=false", err)
		}
	}
	return nil
}

func (s *screen) write(data []byte) error {
	if s.before != nil {
		s.tail = append(s.tail, data...)
		for _, match := range modeChange.FindAllSubmatch(s.tail, -1) {
			mode := string(match[1])
			s.changed = slices.DeleteFunc(s.changed, func(other string) bool { return other == mode })
			if usual, known := usualModes[mode]; known && usual != string(match[2]) {
				s.changed = append(s.changed, mode)
			}
		}
		s.tail = slices.Clone(s.tail[max(0, len(s.tail)-len("\x1b[?1049")):])
	}
	_, err := s.out.Write(data)
	return err
}

// restore also undoes what a program left that was cut off, such as an editor.
func (s *screen) restore() {
	if s.before == nil {
		return
	}
	// A terminal that fails now is gone.
	for _, mode := range s.changed {
		_, _ = fmt.Fprintf(s.out, "\x1b[0m\x1b[?%s%s", mode, usualModes[mode])
	}
	_ = term.Restore(descriptor(s.in), s.before)
}
