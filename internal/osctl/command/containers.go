package command

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	containersv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/containers/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// podContainer is one row of osctl containers.
type podContainer struct {
	Node      string    `json:"node"`
	ID        string    `json:"id"`
	Namespace string    `json:"namespace"`
	Pod       string    `json:"pod"`
	Name      string    `json:"name"`
	Image     string    `json:"image"`
	State     string    `json:"state"`
	Restarts  uint32    `json:"restarts"`
	Created   time.Time `json:"created"`
	ExitCode  *int32    `json:"exitCode,omitempty"`
	Reason    string    `json:"reason,omitempty"`
}

func containersCommand() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "containers",
		Short: "List the containers of the nodes' pods",
		Long: `List the containers of the nodes' pods. It asks each node's containerd, so it works
while Kubernetes is down. osctl logs takes the names that it prints.`,
		Example: "  osctl containers -n w1",
		Args:    cli.Args(),
		RunE: onNodes(nodesWith(config.Roles.Kubelet), func(ctx context.Context, cmd *cobra.Command, t target, _ []string) error {
			return listContainers(ctx, cmd, t, all)
		}),
	}
	addNodes(cmd, "all that run pods")
	cli.AddOutput(cmd)
	cmd.Flags().BoolVarP(&all, "all", "a", false, "also list the earlier runs of containers that have restarted")
	return cmd
}

func listContainers(ctx context.Context, cmd *cobra.Command, t target, all bool) error {
	if len(t.nodes) == 0 {
		return fmt.Errorf("no node in %s runs pods; give one the worker or control-plane role", t.project.File)
	}
	answers := make([]*containersv1.ListContainersResponse, len(t.nodes))
	failed := reach.Each(t.nodes, func(i int, node string) error {
		return t.router.Call(ctx, node, func(c *client.Client) (err error) {
			answers[i], err = containersv1.NewContainerServiceClient(c.Conn()).ListContainers(ctx, &containersv1.ListContainersRequest{All: all})
			return err
		})
	})
	rows := []podContainer{}
	for i, node := range t.nodes {
		for _, m := range answers[i].GetContainers() {
			rows = append(rows, podContainerOf(node, m))
		}
	}
	if failed != nil && len(rows) == 0 {
		return failed
	}
	return errors.Join(printContainers(cmd, rows), failed)
}

func podContainerOf(node string, m *containersv1.Container) podContainer {
	c := podContainer{
		Node: node, ID: m.GetId(), Namespace: m.GetNamespace(), Pod: m.GetPod(), Name: m.GetName(), Image: m.GetImage(),
		State: m.GetState(), Restarts: m.GetRestarts(), Created: m.GetCreated().AsTime(), Reason: m.GetReason(),
	}
	if c.State == "exited" {
		c.ExitCode = new(m.GetExitCode())
	}
	return c
}

func printContainers(cmd *cobra.Command, rows []podContainer) error {
	if cli.WantsJSON(cmd) {
		return cli.PrintJSON(cmd.OutOrStdout(), struct {
			Containers []podContainer `json:"containers"`
		}{rows})
	}
	table := cli.NewTable(cmd.OutOrStdout(), "NODE", "CONTAINER", "STATE", "RESTARTS", "CREATED", "IMAGE")
	for _, c := range rows {
		state := c.State
		if c.ExitCode != nil {
			state = strings.TrimSpace(fmt.Sprintf("exited %d %s", *c.ExitCode, c.Reason))
		}
		table.Row(c.Node, c.Namespace+"/"+c.Pod+"/"+c.Name, state, strconv.FormatUint(uint64(c.Restarts), 10), c.Created.Format(time.RFC3339), c.Image)
	}
	return table.Flush()
}
