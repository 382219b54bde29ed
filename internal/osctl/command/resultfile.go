package command

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/keelson-os/keelson/internal/osctl/cli"
)

func writesToTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// resultFile is where a command writes a result that is not text.
type resultFile struct {
	io.Writer
	// made is nil for standard output and for a pipe.
	made *os.File
}

// createResult takes "-" for standard output. It writes into a named pipe, but over no file.
func createResult(cmd *cobra.Command, path, hint string) (resultFile, error) {
	if path == "-" {
		if writesToTerminal(cmd.OutOrStdout()) {
			return resultFile{}, cli.Usagef("the result is not text, and cannot go to a terminal; %s", hint)
		}
		return resultFile{Writer: cmd.OutOrStdout()}, nil
	}
	if info, err := os.Stat(path); err == nil && info.Mode()&os.ModeNamedPipe != 0 {
		pipe, err := os.OpenFile(path, os.O_WRONLY, 0)
		return resultFile{Writer: pipe}, err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, os.ErrExist) {
		return resultFile{}, fmt.Errorf("%s exists already, and is never overwritten; give another name", path)
	} else if err != nil {
		return resultFile{}, fmt.Errorf("cannot create %s: %w", path, errors.Unwrap(err))
	}
	return resultFile{Writer: file, made: file}, nil
}

// finish closes the file, and removes it unless it is worth keeping.
func (r resultFile) finish(keep bool) error {
	if r.made == nil {
		return nil
	}
	if err := r.made.Close(); keep {
		return err
	}
	return os.Remove(r.made.Name())
}
