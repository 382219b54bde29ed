package local

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/internal/provision/supervisor"
)

func destroyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "destroy [DIR]",
		Short: "Stop a local cluster, and delete its machines and its files",
		Args:  cli.Args("[DIR]"),
		RunE: func(cmd *cobra.Command, args []string) error {
			path := filepath.Dir(cli.ClusterFile(cmd))
			if len(args) > 0 {
				path = args[0]
				// People pass what they would give to -f.
				if info, err := os.Stat(path); err == nil && !info.IsDir() {
					if filepath.Base(path) != clusterFile {
						return cli.Usagef("%s is a file; name the cluster's folder", path)
					}
					path = filepath.Dir(path)
				}
			}
			dir, err := provision.NewDir(path)
			if err != nil {
				return err
			}
			// Any other error is no obstacle, as a damaged cluster has to go too.
			if _, err := provision.Load(dir); errors.Is(err, provision.ErrNoCluster) {
				if _, err := os.Stat(filepath.Join(path, clusterFile)); err == nil {
					return fmt.Errorf("the cluster in %s is not a local one, so nothing was removed; to erase real nodes, use: osctl reset", dir)
				}
				cmd.PrintErrf("There is no local cluster in %s.\n", dir)
				return nil
			}
			what := fmt.Sprintf("Every machine of the local cluster in %s will be erased, with its %s, %s and %s.",
				dir, clusterFile, secretsFile, kubeconfigFile)
			if err := cli.Confirm(cmd, what); err != nil {
				return err
			}
			return destroy(cmd.Context(), dir)
		},
	}
	cli.AddYes(cmd)
	return cmd
}

// destroy removes what create made, and no other file.
func destroy(ctx context.Context, dir provision.Dir) error {
	if _, err := os.Stat(dir.Machines()); err == nil {
		if err := supervisor.Destroy(ctx, dir); err != nil {
			return err
		}
	}
	for _, name := range []string{kubeconfigFile, secretsFile, clusterFile} {
		if err := os.Remove(filepath.Join(string(dir), name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	removeIfEmpty(dir)
	return nil
}

// removeIfEmpty leaves a folder that holds other files, or that the person's shell is in.
func removeIfEmpty(dir provision.Dir) {
	if here, err := provision.NewDir("."); err == nil && here != dir {
		_ = os.Remove(string(dir))
	}
}
