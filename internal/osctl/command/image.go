package command

import (
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/artifact/oci"
	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/osctl/slot"
)

// registryFlags say how to reach the registry of a node's image.
type registryFlags struct{ ca, mirror string }

func (f *registryFlags) addCA(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.ca, "registry-ca", os.Getenv("OSCTL_REGISTRY_CA"), "also trust the PEM certificates in this `FILE` (or $OSCTL_REGISTRY_CA)")
}

func (f *registryFlags) add(cmd *cobra.Command) {
	f.addCA(cmd)
	cmd.Flags().StringVar(&f.mirror, "registry-mirror", os.Getenv("OSCTL_REGISTRY_MIRROR"), "pull the image from this `HOST` instead (or $OSCTL_REGISTRY_MIRROR)")
}

func (f *registryFlags) options(progress *cli.Progress, doing string) oci.Options {
	o := oci.Options{CAFile: f.ca, Mirror: f.mirror}
	if progress != nil {
		o.Progress = slot.Tenths(doing, func(step string) { progress.Step("image", step) })
	}
	if home := os.Getenv("OSCTL_HOME"); home != "" {
		o.CacheDir = filepath.Join(home, "cache", "images")
	} else if cache, err := os.UserCacheDir(); err == nil {
		o.CacheDir = filepath.Join(cache, "osctl", "images")
	}
	return o
}

// source returns the cluster file's image, or nil.
func (f *registryFlags) source(p *project.Project, progress *cli.Progress) *slot.Source {
	if p.Cluster.Image == "" {
		return nil
	}
	return f.named(p, p.ImageSource(p.Cluster.Image), progress)
}

// named returns a file or a reference, which is pulled by way of the cluster file's registries.
func (f *registryFlags) named(p *project.Project, name string, progress *cli.Progress) *slot.Source {
	o := f.options(progress, "pulling")
	o.Registries = p.Registries()
	return &slot.Source{Name: name, Options: o}
}

func imageCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "image", Short: "Make boot media, and push and inspect the image that nodes run"}
	cmd.AddCommand(pushCommand(), inspectCommand())
	cmd.AddCommand(mediaCommands()...)
	return cmd
}

func pushCommand() *cobra.Command {
	var registry registryFlags
	cmd := &cobra.Command{
		Use:     "push FILE REF",
		Short:   "Upload an image to a registry",
		Long:    "Check an image and upload it to a registry, with the credentials in Docker's config.",
		Example: "  osctl image push keelson-v1.2.3-amd64.oci.tar registry.example.com/keelson:v1.2.3",
		Args:    cli.Args("FILE", "REF"),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, cancel := cli.WithTimeout(cmd)
			defer cancel()
			if err := oci.Push(ctx, args[0], args[1], registry.options(cli.NewProgress(cmd.ErrOrStderr()), "pushing")); err != nil {
				return err
			}
			return printf(cmd, "pushed %s\n", args[1])
		},
	}
	registry.addCA(cmd)
	cli.AddTimeout(cmd, 0)
	return cmd
}

func inspectCommand() *cobra.Command {
	var registry registryFlags
	cmd := &cobra.Command{
		Use:   "inspect FILE|REF",
		Short: "Print an image's versions, and who signed it",
		Long:  "Print an image's versions, and the key that signed it, in the form that trust.imageKeys takes.",
		Args:  cli.Args("FILE|REF"),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, cancel := cli.WithTimeout(cmd)
			defer cancel()
			info, err := oci.Inspect(ctx, args[0], registry.options(nil, ""))
			if err != nil {
				return err
			}
			r := info.Statement.Release
			if cli.WantsJSON(cmd) {
				return cli.PrintJSON(cmd.OutOrStdout(), struct {
					artifact.Release
					Size       int64                `json:"size"`
					Signer     string               `json:"signer"`
					Extensions []artifact.Extension `json:"extensions,omitempty"`
				}{r, info.Size(), info.Signer, info.Statement.Extensions.List()})
			}
			extensions := ""
			for _, e := range info.Statement.Extensions.List() {
				extensions += "extension:     " + e.Name + " " + e.Digest + "\n"
			}
			return printf(cmd, "version:       %s\narchitecture:  %s\nkubernetes:    %s\netcd:          %s\nroot hash:     %s\nsize:          %s\nsigner:        %s\n%s",
				r.Version, r.Architecture, r.Kubernetes, r.Etcd, r.RootHash, mebibytes(info.Size()), info.Signer, extensions)
		},
	}
	registry.add(cmd)
	cli.AddOutput(cmd)
	cli.AddTimeout(cmd, defaultTimeout)
	return cmd
}
