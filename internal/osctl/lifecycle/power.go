package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// Options are the flags of the commands.
type Options struct {
	Force, NoWait, SkipDrain bool
	// Volumes are the extra disks that a reset gives up.
	Volumes []string
}

// Operator acts on the nodes of one cluster.
type Operator struct {
	Options
	Project  *project.Project
	Router   *reach.Router
	Progress *cli.Progress
	// Out receives one line for each node that is done.
	Out io.Writer
}

// inTurn runs do for one node after the other. It returns the words of its result.
func (o *Operator) inTurn(nodes []string, do func(node string) (string, error)) error {
	for i, node := range nodes {
		result, err := do(node)
		if err != nil {
			err = reach.Named(node, err)
			if rest := nodes[i+1:]; len(rest) > 0 {
				err = fmt.Errorf("%w\n%s: left alone", err, strings.Join(rest, ", "))
			}
			return err
		}
		if _, err := fmt.Fprintf(o.Out, "%s: %s\n", node, result); err != nil {
			return err
		}
	}
	return nil
}

// dependentsFirst orders nodes that will not come back: a worker may be reached
// only through a control plane, and a control plane needs etcd.
func dependentsFirst(nodes []string, all map[string]config.Node) []string {
	rank := func(name string) int {
		switch roles := all[name].Roles; {
		case !roles.Server():
			return 0
		case !roles.Has(config.RoleEtcd):
			return 1
		case roles.Has(config.RoleControlPlane):
			return 2
		}
		return 3
	}
	return slices.SortedStableFunc(slices.Values(nodes), func(a, b string) int { return cmp.Compare(rank(a), rank(b)) })
}

// disruption is a request after which a node comes back.
type disruption struct {
	doing, done string
	request     func(*client.Client) error
	// mark returns what is different once the request was carried out. It is
	// nil if the request returns only then.
	mark func(*machinev1.StatusResponse) string
}

// Reboot reboots the nodes.
func (o *Operator) Reboot(ctx context.Context, nodes []string) error {
	d := disruption{doing: "rebooting", done: "rebooted", mark: (*machinev1.StatusResponse).GetBootId, request: func(c *client.Client) error {
		_, err := c.Reboot(ctx, &machinev1.RebootRequest{Force: o.Force})
		return err
	}}
	return o.inTurn(nodes, func(node string) (string, error) { return o.disrupt(ctx, node, d) })
}

// Restart restarts a service, or machined.
func (o *Operator) Restart(ctx context.Context, nodes []string, service string) error {
	d := disruption{doing: "restarting " + service, done: "restarted " + service, request: func(c *client.Client) error {
		_, err := c.RestartService(ctx, &machinev1.RestartServiceRequest{Service: service, Force: o.Force})
		return err
	}}
	if service == "machined" {
		d.mark = (*machinev1.StatusResponse).GetInstanceId
	}
	return o.inTurn(nodes, func(node string) (string, error) { return o.disrupt(ctx, node, d) })
}

func (o *Operator) disrupt(ctx context.Context, node string, d disruption) (string, error) {
	var before *machinev1.StatusResponse
	happened := func(now *machinev1.StatusResponse) bool { return d.mark != nil && d.mark(now) != d.mark(before) }
	o.Progress.Step(node, d.doing)
	err := o.Router.Call(ctx, node, func(c *client.Client) error {
		now, err := c.Status(ctx, &machinev1.StatusRequest{})
		// If only the answer was lost, asking again would do it twice.
		if err != nil || (before != nil && happened(now)) {
			return err
		}
		before = now
		return d.request(c)
	})
	// A node that went silent when asked is taken to be on its way down.
	if err != nil && (before == nil || !errors.Is(err, client.ErrUnreachable)) {
		return "", err
	}
	if o.NoWait {
		return d.doing, nil
	}
	return d.done, o.Router.Await(ctx, node, func(now *machinev1.StatusResponse, err error) (bool, error) {
		if err == nil && d.mark != nil && !happened(now) {
			return false, nil
		}
		o.Progress.Step(node, reach.Step(now, err))
		return now.GetReady(), nil
	})
}

// Shutdown powers the nodes off.
func (o *Operator) Shutdown(ctx context.Context, nodes []string) error {
	return o.inTurn(dependentsFirst(nodes, o.Project.Cluster.Nodes), func(node string) (string, error) {
		o.Progress.Step(node, "shutting down")
		err := o.lastWords(ctx, node, func(c *client.Client) error {
			_, err := c.Shutdown(ctx, &machinev1.ShutdownRequest{Force: o.Force})
			return err
		})
		if err != nil || o.NoWait {
			return "shutting down", err
		}
		return "shut down", o.Router.Await(ctx, node, func(_ *machinev1.StatusResponse, err error) (bool, error) {
			return errors.Is(err, client.ErrUnreachable), nil
		})
	})
}

// lastWords makes a request after which the node is gone or blank. If the
// answer is lost and the node does not return as it was, the request arrived.
func (o *Operator) lastWords(ctx context.Context, node string, request func(*client.Client) error) error {
	for asked := false; ; asked = true {
		c, err := o.Router.Connect(ctx, node)
		if asked && ctx.Err() == nil && (errors.Is(err, client.ErrUnreachable) || errors.Is(err, client.ErrBlank)) {
			return nil
		}
		if err != nil {
			return err
		}
		err = request(c)
		reach.Close(c)
		if !reach.Lost(err) || !reach.Sleep(ctx, reach.Poll) {
			return err
		}
	}
}
