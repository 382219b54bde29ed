package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const imageChunk = 256 << 10

type image struct {
	Node   string `json:"node"`
	Name   string `json:"name"`
	Digest string `json:"digest"`
	Size   int64  `json:"size"`
	Pinned bool   `json:"pinned"`
}

func imagesCommand() *cobra.Command {
	load := &cobra.Command{
		Use:   "load FILE",
		Short: "Load an OCI or Docker tar onto the nodes",
		Long:  "Load an OCI or Docker tar onto the nodes. Its images are kept from garbage collection,\nuntil osctl images remove.",
		Args:  cli.Args("FILE"),
		RunE:  onNodes(nodesWith(config.Roles.Kubelet), loadImages),
	}
	list := &cobra.Command{
		Use:   "list",
		Short: "List the container images on the nodes",
		Args:  cli.Args(),
		RunE: onNodes(nodesWith(config.Roles.Kubelet), func(ctx context.Context, cmd *cobra.Command, t target, _ []string) error {
			return reportImages(ctx, cmd, t, func(_ string, c *client.Client) ([]*machinev1.Image, error) {
				response, err := c.ListImages(ctx, &machinev1.ListImagesRequest{})
				return response.GetImages(), err
			})
		}),
	}
	cmd := &cobra.Command{Use: "images", Short: "Load, list and remove container images"}
	for _, sub := range []*cobra.Command{load, list, removeImageCommand()} {
		addNodes(sub, "all that run pods")
		cli.AddOutput(sub)
		cli.AddTimeout(sub, defaultTimeout)
		cmd.AddCommand(sub)
	}
	return cmd
}

func loadImages(ctx context.Context, cmd *cobra.Command, t target, args []string) error {
	// Opening a pipe would block, and one could be read for only one node.
	info, err := os.Stat(args[0])
	if err != nil {
		return fmt.Errorf("cannot read the images: %w", err)
	}
	if !info.Mode().IsRegular() || info.Size() == 0 {
		return fmt.Errorf("%s is empty or not a regular file; give an OCI or Docker tar, such as docker save -o writes", args[0])
	}
	file, err := os.Open(args[0])
	if err != nil {
		return fmt.Errorf("cannot read the images: %w", err)
	}
	defer func() { _ = file.Close() }() // It was only read.
	progress := cli.NewProgress(cmd.ErrOrStderr())
	return reportImages(ctx, cmd, t, func(node string, c *client.Client) ([]*machinev1.Image, error) {
		return upload(ctx, c, io.NewSectionReader(file, 0, info.Size()), func(sent int64) {
			if sent == info.Size() {
				progress.Step(node, "unpacking")
			} else {
				progress.Step(node, fmt.Sprintf("sending %s: %d%%", mebibytes(info.Size()), 4*sent/info.Size()*25))
			}
		})
	})
}

func upload(ctx context.Context, c *client.Client, source io.Reader, progress func(sent int64)) ([]*machinev1.Image, error) {
	// Cancelling, unlike closing, keeps the node from importing half a file.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.LoadImages(ctx)
	if err != nil {
		return nil, err
	}
	for sent := int64(0); ; {
		progress(sent)
		// gRPC may still hold a message after Send returns.
		chunk := make([]byte, imageChunk)
		n, err := source.Read(chunk)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, fmt.Errorf("cannot read the images: %w", err)
		}
		// Why Send failed is told by CloseAndRecv.
		if n == 0 || stream.Send(&machinev1.LoadImagesRequest{Data: chunk[:n]}) != nil {
			response, err := stream.CloseAndRecv()
			return response.GetImages(), err
		}
		sent += int64(n)
	}
}

// reportImages prints the images that ask returns for each node.
func reportImages(ctx context.Context, cmd *cobra.Command, t target, ask func(node string, c *client.Client) ([]*machinev1.Image, error)) error {
	if len(t.nodes) == 0 {
		return fmt.Errorf("no node in %s runs pods; give one the worker or control-plane role", t.project.File)
	}
	found := make([][]*machinev1.Image, len(t.nodes))
	failed := reach.Each(t.nodes, func(i int, node string) error {
		return t.router.Call(ctx, node, func(c *client.Client) (err error) {
			found[i], err = ask(node, c)
			return err
		})
	})
	images := []image{}
	table := cli.NewTable(cmd.OutOrStdout(), "NODE", "IMAGE", "DIGEST", "SIZE", "PINNED")
	for i, node := range t.nodes {
		for _, m := range found[i] {
			images = append(images, image{Node: node, Name: m.GetName(), Digest: m.GetDigest(), Size: m.GetSize(), Pinned: m.GetPinned()})
			table.Row(node, m.GetName(), fmt.Sprintf("%.19s", m.GetDigest()), mebibytes(m.GetSize()), yesNo(m.GetPinned()))
		}
	}
	switch {
	case failed != nil && len(images) == 0:
		return failed
	case cli.WantsJSON(cmd):
		return errors.Join(failed, cli.PrintJSON(cmd.OutOrStdout(), struct {
			Images []image `json:"images"`
		}{images}))
	}
	return errors.Join(failed, table.Flush())
}

func mebibytes(size int64) string { return fmt.Sprintf("%.1f MiB", float64(size)/(1<<20)) }
