package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/osctl/access"
	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/project"
)

// minLifetime leaves a certificate time to arrive and be used.
const minLifetime = 10 * time.Second

func kubeconfigCommand() *cobra.Command {
	var merge, standalone bool
	var lifetime time.Duration
	cmd := &cobra.Command{
		Use:   "kubeconfig",
		Short: "Print a kubeconfig with your rights",
		Long: `Print a kubeconfig with the rights of your role. It holds no credential: kubectl runs
osctl, which gets a certificate for ten minutes from a control plane. So it needs this
osctl, the cluster file and your key where they are now.

With --standalone it holds a certificate with full rights, good for a year, and works
anywhere. That takes an admin, and only rotating kubernetes-ca revokes it.`,
		Example: "  osctl kubeconfig --merge\n  osctl kubeconfig --standalone --lifetime 24h > kubeconfig",
		Args:    cli.Args(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flag("lifetime").Changed && lifetime < minLifetime {
				return cli.Usagef("--lifetime is at least %s", minLifetime)
			}
			if !standalone && lifetime > access.MaxLifetime {
				return cli.Usagef("a certificate that renews itself lasts at most %s; for longer, add --standalone", access.MaxLifetime)
			}
			p, err := openProject(cmd)
			if err != nil {
				return err
			}
			var data []byte
			if standalone {
				data, err = p.Kubeconfig(cmp.Or(lifetime, project.StandaloneLifetime))
			} else {
				ctx, cancel := context.WithTimeout(cmd.Context(), accessTimeout)
				defer cancel()
				data, err = access.Kubeconfig(ctx, p, lifetime)
			}
			if err != nil {
				return err
			}
			if !merge {
				return printf(cmd, "%s", data)
			}
			path := clientcmd.RecommendedHomeFile
			if paths := clientcmd.NewDefaultPathOptions().GetEnvVarFiles(); len(paths) > 0 && paths[0] != "" {
				// Of several files, the first to define a name wins.
				path = paths[0]
			}
			if err := mergeKubeconfig(path, data); err != nil {
				return err
			}
			return printf(cmd, "Merged into %s. The current context is now %s.\n", path, p.Cluster.Name)
		},
	}
	cmd.Flags().BoolVar(&merge, "merge", false, "merge it into $KUBECONFIG or ~/.kube/config, and make it the current context")
	cmd.Flags().BoolVar(&standalone, "standalone", false, "put a lasting certificate in it, so that it needs no osctl")
	cmd.Flags().DurationVar(&lifetime, "lifetime", 0, "how long a certificate lasts (default 10m, or a year with --standalone)")
	cmd.AddCommand(credentialCommand())
	return cmd
}

// credentialCommand is named in people's kubeconfigs, so its name and flags have to stay.
func credentialCommand() *cobra.Command {
	var lifetime time.Duration
	cmd := &cobra.Command{
		Use:   "credential",
		Short: "Print a short-lived credential, as kubectl's exec plugin",
		Long:  "Print a short-lived credential, as kubectl's exec plugin. It is kept in the cache folder\nof $OSCTL_HOME until it is due for renewal.",
		Args:  cli.Args(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			p, err := openProject(cmd)
			if err != nil {
				return err
			}
			ctx, cancel := cli.WithTimeout(cmd)
			defer cancel()
			credential, err := access.Credential(ctx, p, lifetime)
			if err != nil {
				return err
			}
			return cli.PrintJSON(cmd.OutOrStdout(), credential)
		},
	}
	cmd.Flags().DurationVar(&lifetime, "lifetime", 0, "ask for a certificate that lasts less than ten minutes")
	cli.AddTimeout(cmd, accessTimeout)
	return cmd
}

func mergeKubeconfig(path string, data []byte) error {
	ours, err := clientcmd.Load(data)
	if err != nil {
		return err
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	merged, err := loadKubeconfig(path)
	if err != nil {
		return err
	}
	for name, context := range ours.Contexts {
		if old := merged.Contexts[name]; old != nil {
			context.Namespace = old.Namespace
		}
	}
	maps.Copy(merged.Clusters, ours.Clusters)
	maps.Copy(merged.AuthInfos, ours.AuthInfos)
	maps.Copy(merged.Contexts, ours.Contexts)
	merged.CurrentContext = ours.CurrentContext
	if data, err = clientcmd.Write(*merged); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(path, data, 0o600)
}

func loadKubeconfig(path string) (*clientcmdapi.Config, error) {
	// Renaming over a device, such as /dev/null, would replace it.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file; set $KUBECONFIG to one", path)
	}
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	loaded, err := clientcmd.Load(data)
	if err != nil {
		return nil, fmt.Errorf("%s is not a valid kubeconfig, and was left alone; mend it, or set $KUBECONFIG to another file", path)
	}
	return loaded, nil
}
