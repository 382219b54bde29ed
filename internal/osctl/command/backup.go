package command

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/backups"
	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// transferTimeout allows for a large database and a slow line.
const transferTimeout = time.Hour

const backupForms = `BACKUP is a file, a location from osctl backup list, or s3://BUCKET/PREFIX for the
newest there. A bucket is reached with the --s3 flags, then the usual AWS_* variables,
then the cluster's files.`

type s3Flags struct {
	backups.S3Options
	pathStyle bool
}

func (f *s3Flags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.Endpoint, "s3-endpoint", "", "the `URL` of the S3 store (or $AWS_ENDPOINT_URL)")
	cmd.Flags().StringVar(&f.Region, "s3-region", "", "the bucket's `REGION` (or $AWS_REGION)")
	cmd.Flags().StringVar(&f.CAFile, "s3-ca", "", "also trust the PEM certificates in this `FILE` (or $AWS_CA_BUNDLE)")
	cmd.Flags().BoolVar(&f.pathStyle, "s3-path-style", false, "put the bucket in the URL's path, or with =false in its host name")
	cli.AddTimeout(cmd, transferTimeout)
}

// shelf does without a cluster file that is missing, but not with one that is wrong.
func (f *s3Flags) shelf(cmd *cobra.Command) (backups.Shelf, error) {
	s := backups.Shelf{S3: f.S3Options, Progress: cli.NewProgress(cmd.ErrOrStderr())}
	if cmd.Flag("s3-path-style").Changed {
		s.S3.PathStyle = &f.pathStyle
	}
	s.Project, s.NoProject = openProject(cmd)
	if _, err := os.Stat(cli.ClusterFile(cmd)); err == nil {
		return s, s.NoProject
	}
	return s, nil
}

// onShelf completes a command that reads or writes backups.
func onShelf(cmd *cobra.Command, run func(ctx context.Context, shelf backups.Shelf, arg string) error) *cobra.Command {
	var flags s3Flags
	flags.add(cmd)
	cli.AddOutput(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		shelf, err := flags.shelf(cmd)
		if err != nil {
			return err
		}
		ctx, cancel := cli.WithTimeout(cmd)
		defer cancel()
		return run(ctx, shelf, strings.Join(args, ""))
	}
	return cmd
}

func backupCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "backup", Short: "Make, list, fetch and verify backups"}
	cmd.AddCommand(backupCreateCommand(), backupListCommand(), backupFetchCommand(), backupVerifyCommand(), backupCredentialsCommand())
	return cmd
}

func backupCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create",
		Short: "Make a backup now",
		Long: `Make a backup now, and print where it is. An etcd node keeps it where the schedule
would. With --to it comes to osctl instead, which never overwrites, and verifies it
if you are an admin.`,
		Example: "  osctl backup create\n  osctl backup create --to lab.backup\n  osctl backup create --to s3://backups/lab",
		Args:    cli.Args(),
	}
	to := cmd.Flags().String("to", "", "a `FILE`, a folder, or s3://BUCKET/PREFIX")
	addNodes(cmd, "a ready etcd node")
	return onShelf(cmd, func(ctx context.Context, shelf backups.Shelf, _ string) error {
		if shelf.Project == nil {
			return shelf.NoProject
		}
		nodes, err := namedNodes(cmd, shelf.Project)
		if err != nil {
			return err
		}
		if len(nodes) > 1 {
			return cli.Usagef("one node makes a backup, and -n names %d", len(nodes))
		}
		locations, err := shelf.Create(ctx, strings.Join(nodes, ""), *to)
		if err != nil {
			return err
		}
		return printLocations(cmd, locations...)
	})
}

func printLocations(cmd *cobra.Command, locations ...string) error {
	if cli.WantsJSON(cmd) {
		return cli.PrintJSON(cmd.OutOrStdout(), struct {
			Locations []string `json:"locations"`
		}{locations})
	}
	return printf(cmd, "%s\n", cli.CleanLines(strings.Join(locations, "\n")))
}

func backupFetchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "fetch [BACKUP]",
		Short:   "Copy a backup that exists",
		Long:    "Copy a backup, by default the newest that is listed, and print where it is. It never\noverwrites a file, and verifies the backup if you are an admin.\n\n" + backupForms,
		Example: "  osctl backup fetch --to /mnt/vault",
		Args:    cli.Args("[BACKUP]"),
	}
	to := cmd.Flags().String("to", ".", "a `FILE`, a folder, or s3://BUCKET/PREFIX")
	return onShelf(cmd, func(ctx context.Context, shelf backups.Shelf, location string) error {
		if *to == "" {
			return cli.Usagef("--to is empty; give it a value, or leave it out")
		}
		location, err := orNewest(ctx, shelf, location)
		if err == nil {
			location, err = shelf.Copy(ctx, location, *to)
		}
		if err != nil {
			return err
		}
		return printLocations(cmd, location)
	})
}

func orNewest(ctx context.Context, shelf backups.Shelf, location string) (string, error) {
	if location != "" {
		return location, nil
	}
	list, err := shelf.List(ctx, "")
	if err != nil {
		return "", err
	}
	if len(list) == 0 {
		return "", errors.New("there is no backup yet; make one with: osctl backup create")
	}
	return list[0].Location, nil
}

func backupListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list [s3://BUCKET/PREFIX]",
		Short: "List backups, newest first",
		Long:  "List the backups on the etcd nodes and in the cluster file's bucket, newest first.\nGiven a URL, list only those below it, which needs no cluster file.",
		Args:  cli.Args("[URL]"),
	}
	return onShelf(cmd, func(ctx context.Context, shelf backups.Shelf, url string) error {
		shelf.Reporting = true
		list, err := shelf.List(ctx, url)
		if err != nil && len(list) == 0 {
			return err
		}
		if cli.WantsJSON(cmd) {
			return errors.Join(err, cli.PrintJSON(cmd.OutOrStdout(), struct {
				Backups []backups.Entry `json:"backups"`
			}{append([]backups.Entry{}, list...)}))
		}
		table := cli.NewTable(cmd.OutOrStdout(), "TIME", "NODE", "SIZE", "LOCATION")
		for _, entry := range list {
			table.Row(entry.Time.Format(time.RFC3339), entry.Node, mebibytes(entry.Size), entry.Location)
		}
		return errors.Join(err, table.Flush())
	})
}

// verified is `backup verify -o json`. Scripts rely on its names.
type verified struct {
	Location     string    `json:"location"`
	Cluster      string    `json:"cluster"`
	ClusterID    string    `json:"clusterID"`
	Epoch        uint64    `json:"epoch"`
	Time         time.Time `json:"time"`
	Node         string    `json:"node"`
	Release      string    `json:"release"`
	SnapshotSize int64     `json:"snapshotSize"`
	Nodes        []string  `json:"nodes"`
}

func backupVerifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify [BACKUP]",
		Short: "Check that a backup is whole, and opens with your key",
		Long:  "Read a whole backup as a restore would, by default the newest that is listed.\n\n" + backupForms,
		Args:  cli.Args("[BACKUP]"),
	}
	return onShelf(cmd, func(ctx context.Context, shelf backups.Shelf, location string) error {
		location, err := orNewest(ctx, shelf, location)
		if err != nil {
			return err
		}
		b, err := shelf.Verify(ctx, location)
		if err != nil {
			return err
		}
		m := b.Manifest
		if cli.WantsJSON(cmd) {
			return cli.PrintJSON(cmd.OutOrStdout(), verified{b.Location, m.Cluster, m.ClusterID, m.Epoch, m.Time, m.Node, m.Release, m.SnapshotSize, slices.Sorted(maps.Keys(b.Settings))})
		}
		return printf(cmd, "%s is whole: cluster %s, made %s by %s (%s), %d nodes, %s of etcd data\n", cli.Clean(b.Location),
			cli.Clean(m.Cluster), m.Time.Format(time.RFC3339), cli.Clean(m.Node), cli.Clean(m.Release), len(b.Settings), mebibytes(m.SnapshotSize))
	})
}

func backupCredentialsCommand() *cobra.Command {
	var remove bool
	cmd := &cobra.Command{
		Use:     "credentials",
		Short:   "Store the credentials for the bucket in backup.s3",
		Long:    "Store $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY in secrets.age. apply-config then\nsends them to the etcd nodes.",
		Example: "  AWS_ACCESS_KEY_ID=… AWS_SECRET_ACCESS_KEY=… osctl backup credentials",
		Args:    cli.Args(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			p, err := openProject(cmd)
			if err != nil {
				return err
			}
			credentials, token, err := backups.EnvCredentials()
			switch {
			case remove:
				credentials = document.S3Credentials{}
			case err != nil:
				return err
			case credentials.AccessKey == "":
				return errors.New("there is nothing to store; set $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY, or pass --remove")
			case token != "":
				return errors.New("$AWS_SESSION_TOKEN is set, so these credentials will expire; give the nodes some that last")
			}
			if err := p.SetS3Credentials(credentials); err != nil {
				return err
			}
			return printf(cmd, "%s is up to date. Next: osctl apply-config\n", project.SecretsFileName)
		},
	}
	cmd.Flags().BoolVar(&remove, "remove", false, "remove the stored credentials")
	return cmd
}
