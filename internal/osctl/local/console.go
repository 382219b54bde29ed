package local

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/cli"
)

func consoleCommand() *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use:   "console NODE",
		Short: "Print what a machine has written to its console, over all its boots",
		Args:  cli.Args("NODE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, m, err := findMachine(cmd, args[0])
			if err != nil {
				return err
			}
			log, err := os.OpenFile(c.dir.Console(m.Name), os.O_RDONLY|os.O_CREATE, 0o600)
			if err != nil {
				return err
			}
			defer func() { _ = log.Close() }()
			printer := consolePrinter{in: bufio.NewReader(log), out: cmd.OutOrStdout()}
			err = poll(cmd.Context(), func() (bool, error) { return !follow, printer.catchUp() })
			if cmd.Context().Err() != nil {
				// An interrupt is how --follow is meant to end.
				err = nil
			}
			return errors.Join(err, printer.flush())
		},
	}
	cmd.Flags().BoolVar(&follow, "follow", false, "go on printing until interrupted")
	return cmd
}

// consolePrinter prints whole lines, so that it can take out the escape
// sequences with which firmware would clear the reader's screen.
type consolePrinter struct {
	in      *bufio.Reader
	out     io.Writer
	pending string
}

func (p *consolePrinter) catchUp() error {
	for {
		text, err := p.in.ReadString('\n')
		p.pending += text
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err := errors.Join(err, p.flush()); err != nil {
			return err
		}
	}
}

func (p *consolePrinter) flush() error {
	if p.pending == "" {
		return nil
	}
	_, err := fmt.Fprintln(p.out, strings.TrimRight(cli.Clean(p.pending), " "))
	p.pending = ""
	return err
}

// consoleTail returns the end of a machine's console, to append to an error.
func (c *cluster) consoleTail(name string) string {
	const lines = 12
	log, err := os.ReadFile(c.dir.Console(name))
	if err != nil || len(log) == 0 {
		return ""
	}
	all := strings.Split(strings.TrimSpace(string(log)), "\n")
	return ". Its console ends:\n  " + strings.Join(all[max(0, len(all)-lines):], "\n  ")
}
