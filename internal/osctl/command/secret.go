package command

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/keelson-os/keelson/internal/deploy/source"
	"github.com/keelson-os/keelson/internal/deploy/variable"
	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/project"
)

const maxSecret = 64 << 10

func secretCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "secret",
		Short: "Keep secrets for manifests and charts",
		Long: `Keep values in secrets.age that manifests, and the values of charts, name as
${keelson.secret.NAME}. apply-config sends them to the control planes, and nobody can
read them back from there.`,
	}
	cmd.AddCommand(secretSetCommand(), secretListCommand(), secretRemoveCommand())
	return cmd
}

func secretSetCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "set NAME",
		Short:   "Store a secret, or replace it",
		Long:    "Store a secret, or replace it. It is asked for, or read from standard input. A value\nof one line is stored without its line break, and one of several as it is.",
		Example: "  osctl secret set db-password\n  osctl secret set tls-key < key.pem",
		Args:    cli.Args("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if !variable.SecretName.MatchString(args[0]) {
				return cli.Usagef(`%q is not a valid name; use up to 63 letters, digits, "-", "_" and "."`, args[0])
			}
			p, _, err := openSecrets(cmd)
			if err != nil {
				return err
			}
			value, err := readSecret(cmd)
			if err != nil {
				return err
			}
			return storeSecret(cmd, p, args[0], value)
		},
	}
}

func secretRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "remove NAME",
		Short: "Remove a secret that nothing names any more",
		Args:  cli.Args("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			p, stored, err := openSecrets(cmd)
			if err != nil {
				return err
			}
			declared, err := p.Deploy()
			switch {
			case err != nil:
				return err
			case !slices.Contains(stored, args[0]):
				return fmt.Errorf("%s has no secret %q; see: osctl secret list", project.SecretsFileName, args[0])
			case slices.Contains(source.Secrets(declared), args[0]):
				return fmt.Errorf("not removed: a manifest or a chart still names %s; take it out there first", args[0])
			}
			return storeSecret(cmd, p, args[0], "")
		},
	}
}

func secretListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the names of the secrets",
		Args:  cli.Args(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, stored, err := openSecrets(cmd)
			if err != nil {
				return err
			}
			if cli.WantsJSON(cmd) {
				return cli.PrintJSON(cmd.OutOrStdout(), struct {
					Secrets []string `json:"secrets"`
				}{append([]string{}, stored...)})
			}
			table := cli.NewTable(cmd.OutOrStdout(), "NAME")
			for _, name := range stored {
				table.Row(name)
			}
			return table.Flush()
		},
	}
	cli.AddOutput(cmd)
	return cmd
}

func openSecrets(cmd *cobra.Command) (p *project.Project, names []string, err error) {
	if p, err = openProject(cmd); err != nil {
		return nil, nil, err
	}
	if err := p.RequireAdmin(); err != nil {
		return nil, nil, err
	}
	s, err := p.Secrets()
	if err != nil {
		return nil, nil, err
	}
	return p, slices.Sorted(maps.Keys(s.Deploy.Values)), nil
}

func storeSecret(cmd *cobra.Command, p *project.Project, name, value string) error {
	if err := p.SetSecret(name, value); err != nil {
		return err
	}
	return printf(cmd, "%s is up to date. Next: osctl apply-config\n", project.SecretsFileName)
}

func readSecret(cmd *cobra.Command) (string, error) {
	if stdin, ok := cmd.InOrStdin().(*os.File); ok && term.IsTerminal(int(stdin.Fd())) {
		return readPassword(cmd, "The secret")
	}
	data, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), maxSecret+1))
	if err != nil {
		return "", err
	}
	value := string(data)
	if line := strings.TrimRight(value, "\r\n"); !strings.Contains(line, "\n") {
		value = line
	}
	if value == "" || len(data) > maxSecret || !utf8.ValidString(value) {
		return "", errors.New("the secret must be UTF-8 text of 1 byte to 64 KiB; nothing was changed")
	}
	return value, nil
}
