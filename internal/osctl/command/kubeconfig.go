package command

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/osctl/cli"
)

func kubeconfigCommand() *cobra.Command {
	var merge bool
	cmd := &cobra.Command{
		Use:   "kubeconfig",
		Short: "Print a kubeconfig with full rights",
		Long:  "Print a kubeconfig with full rights, good for a year. It is made from the secrets,\nand no node is asked.",
		Args:  cli.Args(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			p, err := openProject(cmd)
			if err != nil {
				return err
			}
			data, err := p.Kubeconfig()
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
