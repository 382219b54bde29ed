package command

import (
	"errors"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/project"
)

const maxPassword = 4096

func proxyPasswordCommand() *cobra.Command {
	var remove bool
	cmd := &cobra.Command{
		Use:     "proxy-password",
		Short:   "Store the password of the user in proxy.url",
		Long:    "Store the password of the user in proxy.url, in secrets.age. It is asked for, or read\nfrom standard input. apply-config then sends it to the nodes that need it.",
		Example: "  osctl proxy-password < password.txt",
		Args:    cli.Args(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			p, err := openProject(cmd)
			if err != nil {
				return err
			}
			password := ""
			if err = p.RequireAdmin(); err == nil && !remove {
				password, err = readPassword(cmd, "The proxy's password")
			}
			if err == nil {
				err = p.SetProxyPassword(password)
			}
			if err != nil {
				return err
			}
			return printf(cmd, "%s is up to date. Next: osctl apply-config\n", project.SecretsFileName)
		},
	}
	cmd.Flags().BoolVar(&remove, "remove", false, "remove the stored password")
	return cmd
}

func readPassword(cmd *cobra.Command, prompt string) (string, error) {
	read := func() ([]byte, error) { return io.ReadAll(io.LimitReader(cmd.InOrStdin(), maxPassword+1)) }
	if stdin, ok := cmd.InOrStdin().(*os.File); ok && term.IsTerminal(int(stdin.Fd())) {
		fd := int(stdin.Fd())
		state, err := term.GetState(fd)
		if err != nil {
			return "", err
		}
		// An interrupt would leave the terminal without its echo.
		defer func() { _ = term.Restore(fd, state) }()
		defer cmd.PrintErrln()
		cmd.PrintErr(prompt + ": ")
		read = func() ([]byte, error) { return term.ReadPassword(fd) }
	}
	var data []byte
	done := make(chan error, 1)
	go func() {
		var err error
		data, err = read()
		done <- err
	}()
	select {
	case <-cmd.Context().Done():
		return "", errors.New("interrupted, so nothing was changed")
	case err := <-done:
		if err != nil {
			return "", err
		}
	}
	// Editors add a byte order mark.
	password := strings.TrimRight(strings.TrimPrefix(string(data), "\ufeff"), "\r\n")
	if password == "" || len(data) > maxPassword || strings.ContainsAny(password, "\r\n") || !utf8.ValidString(password) {
		advice := "nothing was changed"
		if cmd.Flags().Lookup("remove") != nil {
			advice = "to remove the stored one, pass --remove"
		}
		return "", errors.New("the password must be one line that is not empty, in UTF-8; " + advice)
	}
	return password, nil
}
