package command

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	containersv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/containers/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

func removeImageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove IMAGE",
		Short: "Remove a container image from the nodes",
		Long: "Remove a container image, loaded or pulled, by the name that osctl images list prints.\n" +
			"Its space is freed with its last tag. A node refuses while one of its pods runs the image.",
		Example: "  osctl images remove registry.example.com/app:v1",
		Args:    cli.Args("IMAGE"),
		RunE:    onNodes(nodesWith(config.Roles.Kubelet), removeImage),
	}
	cli.AddYes(cmd)
	return cmd
}

func removeImage(ctx context.Context, cmd *cobra.Command, t target, args []string) error {
	if len(t.nodes) == 0 {
		return fmt.Errorf("no node in %s runs pods, so none has images", t.project.File)
	}
	if err := cli.Confirm(cmd, fmt.Sprintf("This removes the image %s from %s.", cli.Clean(args[0]), strings.Join(t.nodes, ", "))); err != nil {
		return err
	}
	answers := make([]*containersv1.RemoveImageResponse, len(t.nodes))
	failed := reach.Each(t.nodes, func(i int, node string) error {
		return t.router.Call(ctx, node, func(c *client.Client) (err error) {
			answers[i], err = containersv1.NewContainerServiceClient(c.Conn()).RemoveImage(ctx, &containersv1.RemoveImageRequest{Name: args[0]})
			return err
		})
	})
	type removal struct {
		Node string `json:"node"`
		Name string `json:"name"`
	}
	removed, text := []removal{}, ""
	for i, node := range t.nodes {
		if name := answers[i].GetName(); answers[i].GetRemoved() {
			removed, text = append(removed, removal{node, name}), text+node+": removed "+cli.Clean(name)+"\n"
		}
	}
	switch {
	case failed == nil && len(removed) == 0:
		return fmt.Errorf("there is no image %s on %s; see: osctl images list", cli.Clean(answers[0].GetName()), strings.Join(t.nodes, ", "))
	case cli.WantsJSON(cmd):
		return errors.Join(failed, cli.PrintJSON(cmd.OutOrStdout(), struct {
			Removed []removal `json:"removed"`
		}{removed}))
	}
	return errors.Join(failed, printf(cmd, "%s", text))
}
