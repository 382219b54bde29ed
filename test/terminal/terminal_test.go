package terminal_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/test/terminal"
)

func shell(t terminal.T, script string) *terminal.Terminal {
	return terminal.Start(t, exec.Command("sh", "-c", script), 40, 10)
}

func TestAProgramHasKeysAWindowAndAScreen(t *testing.T) {
	screen := shell(t, `stty size; read -r name; printf '\033[5;3Hhello %s\n' "$name"; stty size; exit 7`)
	screen.Await(`^10 40$`)
	screen.Resize(60, 20)
	screen.Type("wörld" + terminal.Enter)
	screen.Await(`^  hello wörld\n20 60$`)
	if code := screen.Wait(); code != 7 || !strings.Contains(screen.Received(), "\x1b[5;3H") {
		t.Errorf("exit code %d, after %q", code, screen.Received())
	}
}

func TestControlCInterrupts(t *testing.T) {
	screen := shell(t, `trap 'exit 3' INT; echo armed; while :; do sleep 0.05; done`)
	screen.Await(`armed`)
	screen.Type(terminal.ControlC)
	if code := screen.Wait(); code != 3 {
		t.Errorf("exit code %d", code)
	}
}

// complaints keeps the errors that would fail a test.
type complaints struct {
	*testing.T
	text string
}

func (c *complaints) Errorf(format string, args ...any) { c.text += fmt.Sprintf(format, args...) }

func TestATerminalThatIsNotRestoredFailsTheTest(t *testing.T) {
	for script, want := range map[string]string{
		`stty raw -echo`:       "the line's modes",
		`printf '\033[?25l'`:   "the screen is left",
		`printf '\033[?1049h'`: "the screen is left",
	} {
		heard := &complaints{T: t}
		if shell(heard, script).Wait(); !strings.Contains(heard.text, want) {
			t.Errorf("after %s, the complaints are %q", script, heard.text)
		}
	}
}
