package command

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

func registryPasswordCommand() *cobra.Command {
	var remove bool
	cmd := &cobra.Command{
		Use:   "registry-password HOST",
		Short: "Store the password or token of a registry's user",
		Long: "Store the password or token of the username that HOST has under registries, in\nsecrets.age. It is asked for, or read from standard input. apply-config then sends it\n" +
			"to the nodes that run a kubelet.",
		Example: "  osctl registry-password registry.example.com < token.txt",
		Args:    cli.Args("HOST"),
		RunE: func(cmd *cobra.Command, args []string) error {
			p, err := openProject(cmd)
			if err != nil {
				return err
			}
			host, password := config.RegistryKey(args[0]), ""
			if err = checkRegistryLogin(p, host, remove); err == nil && !remove {
				password, err = readPassword(cmd, "The password for "+host)
			}
			if err == nil {
				err = p.SetRegistryPassword(host, password)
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

// checkRegistryLogin catches a mistyped host, whose password would never be used or never be removed.
func checkRegistryLogin(p *project.Project, host string, remove bool) error {
	if err := p.RequireAdmin(); err != nil {
		return err
	}
	s, err := p.Secrets()
	switch user := p.Cluster.Registries[host].Username; {
	case err != nil:
		return err
	case !remove && user == "":
		return fmt.Errorf("%s has no username for %q; add this, with the host as image names spell it:\n  registries:\n    HOST: {username: USER}", p.File, host)
	case remove && user != "":
		return fmt.Errorf("%s still has a username for %s, which needs the password; take that out first", p.File, host)
	case remove && s.RegistryPasswords[host] == "":
		return fmt.Errorf("%s has no password for %q; check the host's name and port", project.SecretsFileName, host)
	}
	return nil
}
