package command

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

// resource is one line of `get -o json`.
type resource struct {
	Node      string          `json:"node"`
	Kind      string          `json:"kind"`
	ID        string          `json:"id"`
	Version   string          `json:"version"`
	Owner     string          `json:"owner"`
	Spec      json.RawMessage `json:"spec,omitempty"`
	Sensitive bool            `json:"sensitive,omitempty"`
	Deleted   bool            `json:"deleted,omitempty"`
}

func getCommand() *cobra.Command {
	var watch bool
	cmd := &cobra.Command{
		Use:     "get KIND [ID]",
		Short:   "List the resources of a node's controllers",
		Long:    "List the resources of one kind. The kind \"kinds\" lists the kinds. With -o json, each\nresource is one line.",
		Example: "  osctl get kinds -n cp1\n  osctl get disks -n cp1 --claim cp1=CODE",
		Args:    cli.Args("KIND", "[ID]"),
		RunE: onNodes(allNodes, func(ctx context.Context, cmd *cobra.Command, t target, args []string) error {
			request := &machinev1.GetRequest{Kind: args[0], Watch: watch}
			if len(args) > 1 {
				request.Id = args[1]
			}
			if watch {
				return watchResources(ctx, cmd, t, request)
			}
			return listResources(ctx, cmd, t, request)
		}),
	}
	addNodes(cmd, "all")
	addBlankFlags(cmd)
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "go on to print every change")
	cli.AddOutput(cmd)
	return cmd
}

// receive hands over every message of a stream, given what opening it returned.
func receive[T any](stream grpc.ServerStreamingClient[T], err error, each func(*T) error) error {
	for err == nil {
		var message *T
		if message, err = stream.Recv(); err == nil {
			err = each(message)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func getResources(ctx context.Context, c *client.Client, node string, request *machinev1.GetRequest, each func(resource) error) error {
	stream, err := c.Get(ctx, request)
	return receive(stream, err, func(m *machinev1.GetResponse) error {
		return each(resource{
			Node: node, Kind: m.GetKind(), ID: m.GetId(), Version: m.GetVersion(), Owner: m.GetOwner(),
			Spec: m.GetSpec(), Sensitive: m.GetSensitive(), Deleted: m.GetDeleted(),
		})
	})
}

func listResources(ctx context.Context, cmd *cobra.Command, t target, request *machinev1.GetRequest) error {
	found := make([][]resource, len(t.nodes))
	failed := reach.Each(t.nodes, func(i int, node string) error {
		return t.router.Call(ctx, node, func(c *client.Client) error {
			found[i] = nil
			return getResources(ctx, c, node, request, func(r resource) error {
				found[i] = append(found[i], r)
				return nil
			})
		})
	})
	var all []resource
	for _, resources := range found {
		all = append(all, resources...)
	}
	if len(all) == 0 {
		if failed == nil && !cli.WantsJSON(cmd) {
			cmd.PrintErrln("There are none.")
		}
		return failed
	}
	table := cli.NewTable(cmd.OutOrStdout(), "NODE", "ID", "VERSION", "SPEC")
	for _, r := range all {
		if !cli.WantsJSON(cmd) {
			table.Row(r.Node, r.ID, r.Version, r.summary())
		} else if err := cli.PrintJSONLine(cmd.OutOrStdout(), r); err != nil {
			return err
		}
	}
	if cli.WantsJSON(cmd) {
		return failed
	}
	return errors.Join(table.Flush(), failed)
}

func watchResources(ctx context.Context, cmd *cobra.Command, t target, request *machinev1.GetRequest) error {
	var mu sync.Mutex
	show := func(r resource) error {
		mu.Lock()
		defer mu.Unlock()
		if cli.WantsJSON(cmd) {
			return cli.PrintJSONLine(cmd.OutOrStdout(), r)
		}
		return printf(cmd, "%s\n", cli.Clean(fmt.Sprintf("%s  %s  %s  %s", r.Node, r.ID, r.Version, r.summary())))
	}
	return follow(ctx, cmd, t, func(node string) func(*client.Client) error {
		return func(c *client.Client) error { return getResources(ctx, c, node, request, show) }
	})
}

// follow runs one endless stream for each node.
func follow(ctx context.Context, cmd *cobra.Command, t target, stream func(node string) func(*client.Client) error) error {
	progress := cli.NewProgress(cmd.ErrOrStderr())
	return reach.Each(t.nodes, func(_ int, node string) error {
		err := t.router.Follow(ctx, node, stream(node), func() { progress.Step(node, "the connection was lost; going on once the node is back") })
		// The error itself shows only when the other nodes' streams end.
		if err != nil && len(t.nodes) > 1 {
			progress.Step(node, client.Message(err))
		}
		return err
	})
}

func (r resource) summary() string {
	var compact bytes.Buffer
	switch {
	case r.Deleted:
		return "(deleted)"
	case r.Sensitive:
		return "(sensitive)"
	case json.Compact(&compact, r.Spec) != nil:
		return string(r.Spec)
	}
	return compact.String()
}
