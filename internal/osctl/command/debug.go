package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/debug"
	"github.com/keelson-os/keelson/internal/osctl/reach"
)

// fileLike matches what is meant as a file, so that a mistyped one is not sent to a registry as a name.
var fileLike = regexp.MustCompile(`^[./~]|\.(tar|tgz|tar\.gz|tar\.zst)$`)

func debugCommand() *cobra.Command {
	var s debug.Session
	var input, tty bool
	cmd := &cobra.Command{
		Use:   "debug --image IMAGE [-- COMMAND...]",
		Short: "Run your own image on a node, as root, with a terminal",
		Long: `Run a container on one node, even while Kubernetes is down. It is privileged, shares the
node's network and processes, and has the node's files under /host. It is removed when
its command ends or osctl does, and osctl exits with the command's exit code.

Only admins may do this. The node's audit log records the image and the command, and
the setting debug.enabled: false forbids it.`,
		Example: `  osctl debug -n w1 --image busybox
  osctl debug -n etcd1 --image tools.tar -- ss -tnp
  osctl debug -n w1 --image busybox -- tar -C /host/var/log -c pods > pods.tar`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
				return cli.Usagef("unexpected argument %q; name the image with --image, and put the command after --", args[0])
			}
			if s.Image == "" {
				return cli.Usagef("--image is missing; give the name of an image, or an OCI or Docker tar")
			}
			return nil
		},
		RunE: onNodes(onlyNode, func(ctx context.Context, cmd *cobra.Command, t target, args []string) error {
			if len(t.nodes) != 1 {
				return cli.Usagef("debug runs on one node at a time; name one with -n")
			}
			s.Command, s.Stdout, s.Stderr = args, cmd.OutOrStdout(), cmd.ErrOrStderr()
			if input {
				s.Stdin = cmd.InOrStdin()
			}
			if s.Terminal = tty; !cmd.Flag("tty").Changed {
				s.Terminal = debug.IsTerminal(s.Stdin) && debug.IsTerminal(s.Stdout)
			}
			return runDebug(ctx, t, s)
		}),
	}
	cmd.Flags().StringSliceP("nodes", "n", nil, "the `NODE`, by its name in the cluster file (default: the only one)")
	cmd.Flags().StringVar(&s.Image, "image", "", "an `IMAGE` that the node has or can pull, or an OCI or Docker tar on this machine")
	cmd.Flags().BoolVarP(&input, "stdin", "i", true, "pass standard input on to the command")
	cmd.Flags().BoolVarP(&tty, "tty", "t", false, "give the command a terminal (default: if standard input and output are one)")
	return cmd
}

func runDebug(ctx context.Context, t target, s debug.Session) error {
	node := t.nodes[0]
	// Opening a pipe would block, and a folder may share its name with an image.
	if info, err := os.Stat(s.Image); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
		file, err := os.Open(s.Image)
		if err != nil {
			return fmt.Errorf("cannot read the image: %w", err)
		}
		defer func() { _ = file.Close() }() // It was only read.
		s.Image, s.Archive, s.ArchiveSize = filepath.Base(s.Image), file, info.Size()
	} else if fileLike.MatchString(s.Image) {
		return fmt.Errorf("%s is missing, empty or not a regular file; give an OCI or Docker tar, such as docker save -o writes", s.Image)
	}
	progress := cli.NewProgress(s.Stderr)
	s.Progress = func(step string) { progress.Step(node, step) }
	// Not Call, which would run the command again after a lost connection.
	c, err := t.router.Connect(ctx, node)
	if err != nil {
		return reach.Named(node, err)
	}
	defer reach.Close(c)
	code, err := s.Run(ctx, c)
	switch {
	case err != nil && ctx.Err() != nil:
		return context.Cause(ctx)
	case reach.Lost(err):
		return reach.Named(node, errors.New("the connection was lost, which ends the session; the node removes the container"))
	case err == nil && code != 0:
		return cli.ExitStatus(code)
	}
	return reach.Named(node, err)
}
