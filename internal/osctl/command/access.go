package command

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/keelson-os/keelson/internal/osctl/access"
	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/rotate"
	"github.com/keelson-os/keelson/internal/osctl/secrets"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// accessTimeout bounds the wait for a node that takes a call and never answers it.
const accessTimeout = time.Minute

func accessCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "access", Short: "Add, revoke and list people"}
	cmd.AddCommand(accessRequestCommand(), accessAddCommand(), accessRevokeCommand(), accessListCommand(), accessCertificatesCommand())
	return cmd
}

func accessRequestCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "request",
		Short:   "Print your public key, for an admin to add",
		Long:    "Print your public key, for an admin to add, and make your key if you have none.\nIt needs no cluster file, and asks no node.",
		Example: "  osctl access request > ada.pub\n  OSCTL_HOME=ci osctl access request > ci.pub    # a job's key, in ci/identity",
		Args:    cli.Args(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			key, err := secrets.EnsureKey()
			if err != nil {
				return err
			}
			fingerprint := identity.Fingerprint(key.PublicKey())
			if cli.WantsJSON(cmd) {
				return cli.PrintJSON(cmd.OutOrStdout(), struct {
					Key         string `json:"key"`
					Fingerprint string `json:"fingerprint"`
				}{key.Public(), fingerprint})
			}
			cmd.PrintErrf("Your key is %s. Keep it safe.\nIts public half, %s, is no secret. Have an admin run:\n  osctl access add NAME --role ROLE --key %q\n", key.Source, fingerprint, key.Public())
			return printf(cmd, "%s\n", key.Public())
		},
	}
	cli.AddOutput(cmd)
	return cmd
}

func accessAddCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "add NAME --role ROLE [--key KEY]",
		Short: "Give a person a role, or another one",
		Long: `Give a person a role, or another one, in the cluster file and on all nodes. Nothing
else in the file is applied. ROLE is one of:

admin     everything; opens secrets.age and backups
signer    reads, and changes settings, which is as good as root on the nodes
operator  reads, restarts services and reboots
reader    reads all that cannot hold a secret
backup    makes and fetches backups, and cannot open them`,
		Example: "  osctl access add ada --role operator --key ada.pub\n  osctl access add ada --role admin",
		Args:    cli.Args("NAME"),
	}
	roles := words([]config.Access{config.AccessAdmin, config.AccessSigner, config.AccessOperator, config.AccessReader, config.AccessBackup})
	role := cmd.Flags().String("role", "", "the `ROLE` to give")
	key := cmd.Flags().String("key", "", "a new person's public `KEY`: its text, a file, or - for standard input")
	_ = cmd.RegisterFlagCompletionFunc("role", cobra.FixedCompletions(roles, cobra.ShellCompDirectiveNoFileComp)) // The flag is there.
	return changesAccess(cmd, func(change *access.Change) (err error) {
		if err := cli.NewChoice(roles...).Set(*role); err != nil {
			return cli.Usagef("--role has to name a role; %w", err)
		}
		if change.Role = config.Access(*role); *key != "" {
			change.Key, err = readPublicKey(cmd, *key)
		}
		return err
	})
}

// readPublicKey never quotes what it was given, which may be a private key.
func readPublicKey(cmd *cobra.Command, given string) (string, error) {
	const limit = 64 << 10
	source := cmd.InOrStdin()
	if file, err := os.Open(given); err == nil && given != "-" {
		defer func() { _ = file.Close() }() // It is only read.
		source = file
	} else if strings.ContainsAny(given, " \t") {
		source = strings.NewReader(given)
	} else if given != "-" {
		return "", cli.Usagef(`--key is neither a file that can be read nor a whole line like "ssh-ed25519 AAAA..."`)
	}
	data, err := io.ReadAll(io.LimitReader(source, limit))
	if err != nil {
		return "", cli.Usagef("--key cannot be read: %w", err)
	}
	// PowerShell's > writes UTF-16, and editors add a byte order mark.
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	key, err := identity.ParsePublicKey(string(text))
	if err != nil {
		return "", cli.Usagef("--key: %w", err)
	}
	return identity.FormatPublicKey(key), nil
}

func accessRevokeCommand() *cobra.Command {
	return changesAccess(&cobra.Command{
		Use:   "revoke NAME",
		Short: "End a person's access",
		Long: `End a person's access, in the cluster file and on all nodes. Their calls that are under
way end too, and Kubernetes obeys them for ten more minutes at most. A node that is not
reached is named, and trusts them until the command is run again.

An admin has seen the CA keys, and stays in control of Kubernetes until these are rotated.`,
		Example: "  osctl access revoke ci\n  osctl access revoke ada --rotate",
		Args:    cli.Args("NAME"),
	}, func(*access.Change) error { return nil })
}

// changesAccess completes a command whose argument names a person.
func changesAccess(cmd *cobra.Command, prepare func(*access.Change) error) *cobra.Command {
	filesOnly := cmd.Flags().Bool("files-only", false, "ask no node, and leave them to the next apply-config")
	thenRotate := cmd.Flags().Bool("rotate", false, "if an admin loses that role, go on with: osctl rotate all")
	cli.AddTimeout(cmd, time.Hour)
	cmd.ValidArgsFunction = completePeople
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		change := access.Change{Name: args[0], FilesOnly: *filesOnly, Progress: cli.NewProgress(cmd.ErrOrStderr()), Out: cmd.OutOrStdout()}
		if *filesOnly && *thenRotate {
			return cli.Usagef("--rotate needs the nodes, so it does not go with --files-only")
		}
		if err := prepare(&change); err != nil {
			return err
		}
		p, err := openProject(cmd)
		if err != nil {
			return err
		}
		ctx, cancel := cli.WithTimeout(cmd)
		defer cancel()
		soon, cancel := context.WithTimeout(ctx, accessTimeout)
		defer cancel()
		demoted, err := change.Run(soon, p)
		switch {
		case !demoted:
			return err
		case err != nil || !*thenRotate:
			return errors.Join(err, printf(cmd, rotateAdvice, cli.Clean(change.Name)))
		}
		if p, err = openProject(cmd); err != nil {
			return err
		}
		return rotate.Run(ctx, p, rotate.Options{What: rotate.All, Progress: change.Progress, Out: change.Out})
	}
	return cmd
}

const rotateAdvice = `%s was an admin and has seen the CA keys, which control Kubernetes and etcd. Replace the
bucket's credentials and the proxy's password, if the cluster has any.
Next: osctl rotate all
`

func completePeople(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	var names []string
	if p, err := openProject(cmd); err == nil && len(args) == 0 {
		names = slices.Sorted(maps.Keys(p.Cluster.Trust.People))
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func accessListCommand() *cobra.Command {
	var filesOnly bool
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List people, and the nodes that trust them",
		Long:  "List the people of the cluster file and of the nodes, and where the two differ.",
		Args:  cli.Args(),
		RunE: onNodes(allNodes, func(ctx context.Context, cmd *cobra.Command, t target, _ []string) error {
			if filesOnly {
				t.nodes = nil
			}
			grants, answered, err := access.List(ctx, t.project, t.router, t.nodes)
			if cli.WantsJSON(cmd) {
				return errors.Join(err, cli.PrintJSON(cmd.OutOrStdout(), struct {
					People []access.Grant `json:"people"`
				}{grants}))
			}
			table := cli.NewTable(cmd.OutOrStdout(), "NAME", "ROLE", "KEY", "NODES")
			for _, g := range grants {
				table.Row(g.Name, string(g.Role), g.Fingerprint, trustedBy(g, len(answered), len(t.project.Cluster.Nodes)))
			}
			return errors.Join(err, table.Flush())
		}),
	}
	cmd.Flags().BoolVar(&filesOnly, "files-only", false, "ask no node")
	addNodes(cmd, "all")
	cli.AddOutput(cmd)
	cli.AddTimeout(cmd, accessTimeout)
	return cmd
}

func trustedBy(g access.Grant, answered, all int) string {
	nodes := strings.Join(g.Nodes, ",")
	if len(g.Nodes) == all {
		nodes = "all"
	}
	switch {
	case !g.InFile:
		return nodes + " (not in the file)"
	case len(g.Nodes) < answered:
		return cmp.Or(nodes, "none") + " (not applied)"
	}
	return nodes
}

func accessCertificatesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "certificates DIR",
		Short: "Write the TLS files that grpcurl needs",
		Long: `Write the files with which any gRPC client calls the machine API as you:

client.crt  your certificate
client.key  YOUR OWN KEY in another form; keep it as safe
nodes.crt   the nodes' certificates, each for the server name NODE.keelson.invalid`,
		Example: "  osctl access certificates tls",
		Args:    cli.Args("DIR"),
		RunE: onNodes(allNodes, func(ctx context.Context, cmd *cobra.Command, t target, args []string) error {
			t.router.Hurry()
			nodes, err := access.WriteCertificates(ctx, t.project, t.router, t.nodes, args[0])
			if len(nodes) == 0 {
				return err
			}
			in := func(name string) string { return filepath.Join(args[0], name) }
			address := net.JoinHostPort(cmp.Or(t.router.Address(nodes[0]), "ADDRESS"), strconv.Itoa(client.Port))
			return errors.Join(err, printf(cmd, "%s is a copy of your key. Keep it as safe. Try:\n  grpcurl -cert %q -key %q -cacert %q -servername %s %s list\n",
				in(access.KeyFile), in(access.CertificateFile), in(access.KeyFile), in(access.NodesFile), identity.ServerName(nodes[0]), address))
		}),
	}
	addNodes(cmd, "all")
	cli.AddTimeout(cmd, accessTimeout)
	return cmd
}
