package command

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/rotate"
	"github.com/keelson-os/keelson/internal/osctl/secrets"
)

func rotateCommand() *cobra.Command {
	var force bool
	until := cli.NewChoice(words(secrets.Phases())...)
	_ = until.Set(string(secrets.PhaseDrop)) // It is among them.
	subjects := append(words(secrets.Subjects()), rotate.All)
	cmd := &cobra.Command{
		Use:   "rotate WHAT",
		Short: "Replace a CA or a key, while the cluster keeps working",
		Long: `Replace a CA or a key, while the cluster keeps working. WHAT is one of:

signing-key          your own key for this cluster; the new one goes to $OSCTL_HOME/keys
machine-ca           vouches for the nodes on the machine API
kubernetes-ca        Kubernetes' CA and the front proxy's; every kubeconfig has to be made anew
etcd-ca              etcd's CA
service-account-key  signs the tokens of service accounts
encryption-key       encrypts Secrets in etcd
all                  the signing key, and then the others together

Each phase goes to every node before the next begins: trust (both keys are accepted),
switch (the new one is used), renew (certificates, tokens and Secrets are made anew)
and drop. The phase is kept in secrets.age, and the same command goes on from there.`,
		Example:   "  osctl rotate kubernetes-ca --until trust && osctl kubeconfig --merge && osctl rotate kubernetes-ca",
		Args:      cli.Args("WHAT"),
		ValidArgs: subjects,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := cli.NewChoice(subjects...).Set(args[0]); err != nil {
				return cli.Usagef("%q cannot be rotated; %w", args[0], err)
			}
			p, err := openProject(cmd)
			if err != nil {
				return err
			}
			ctx, cancel := cli.WithTimeout(cmd)
			defer cancel()
			return rotate.Run(ctx, p, rotate.Options{
				What: args[0], Until: secrets.Phase(until.String()), Force: force,
				Progress: cli.NewProgress(cmd.ErrOrStderr()), Out: cmd.OutOrStdout(),
			})
		},
	}
	cmd.Flags().Var(until, "until", "stop after this phase")
	cmd.Flags().BoolVar(&force, "force", false, "leave behind the nodes and pods that still need the old keys")
	cli.AddTimeout(cmd, time.Hour)
	return cmd
}

func words[T ~string](values []T) []string {
	list := make([]string, len(values))
	for i, value := range values {
		list[i] = string(value)
	}
	return list
}
