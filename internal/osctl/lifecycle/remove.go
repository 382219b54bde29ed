package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/keelson-os/keelson/internal/osctl/reach"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// Remove takes a node out of the cluster, wipes it if it answers, and takes it
// out of the cluster file. The node need not be in either.
func (o *Operator) Remove(ctx context.Context, node string) error {
	return o.inTurn([]string{node}, func(node string) (string, error) {
		entry, listed := o.Project.Cluster.Nodes[node]
		if err := o.checkRemoval(node, listed); err != nil {
			return "", fmt.Errorf("not removed: %w", err)
		}
		// A node that is removed can open no new tunnel.
		c, dialErr := o.Router.Dial(ctx, node)
		defer reach.Close(c)
		if err := o.leave(ctx, node); err != nil {
			return "", fmt.Errorf("not removed: %w", err)
		}
		result := "removed" + o.wipeRemoved(ctx, node, c, dialErr)
		if !listed {
			return result, nil
		}
		if err := o.Project.RemoveNode(node); err != nil {
			return "", fmt.Errorf("%s, but still in %s; delete it there: %w", result, o.Project.File, err)
		}
		if entry.Roles.Server() {
			result += "\nThe other nodes still list it as a server. To update them: osctl apply-config"
		}
		return result, nil
	})
}

func (o *Operator) checkRemoval(node string, listed bool) error {
	if !listed {
		return nil
	}
	for name, other := range o.Project.Cluster.Nodes {
		if name != node && other.Roles.Has(config.RoleEtcd) {
			return o.Project.CheckRemoval(node)
		}
	}
	return fmt.Errorf("it is the last etcd member, and holds the only copy of the cluster's state.\nAdd another etcd node first, or give the cluster up: osctl reset --force -n %s", node)
}

// wipeRemoved returns how it went, as the end of a sentence.
func (o *Operator) wipeRemoved(ctx context.Context, node string, c *client.Client, dialErr error) string {
	_, listed := o.Project.Cluster.Nodes[node]
	switch {
	case errors.Is(dialErr, client.ErrBlank):
		return "; it is blank"
	case dialErr != nil && !listed:
		return ""
	case reach.Refused(dialErr):
		return "; another machine answers at its address, and was left alone"
	}
	if err := o.wipe(ctx, node, c); err != nil {
		return "; the cluster refuses it from now on, but its disk was not wiped: " + client.Message(err)
	}
	return " and wiped"
}

// wipe resets a node, over c if that still works. It always forces: either the
// person asked for that, or the cluster has let the node go, which the node
// itself may not know yet.
func (o *Operator) wipe(ctx context.Context, node string, c *client.Client) error {
	request := func(c *client.Client) error {
		o.Progress.Step(node, "wiping")
		_, err := c.Reset(ctx, &machinev1.ResetRequest{Force: true, Volumes: o.Volumes})
		return err
	}
	if c != nil {
		if err := request(c); !reach.Lost(err) {
			return err
		}
	}
	if err := o.lastWords(ctx, node, request); !errors.Is(err, client.ErrBlank) {
		return err
	}
	return nil
}

// Reset takes nodes out of the cluster, unless forced, and wipes them.
func (o *Operator) Reset(ctx context.Context, nodes []string) error {
	return o.inTurn(dependentsFirst(nodes, o.Project.Cluster.Nodes), func(node string) (string, error) {
		c, err := o.Router.Connect(ctx, node)
		defer reach.Close(c)
		blank := errors.Is(err, client.ErrBlank)
		switch {
		case errors.Is(err, client.ErrUnreachable):
			return "", fmt.Errorf("not reset: %w\nIf it is gone for good: osctl remove %s", err, node)
		case err != nil && !blank:
			return "", fmt.Errorf("not reset: %w", err)
		}
		if !o.Force {
			if err := o.leave(ctx, node); err != nil {
				return "", fmt.Errorf("not reset: %w\nTo wipe it all the same, add --force", err)
			}
		}
		if blank {
			return "blank already", nil
		}
		if err := o.wipe(ctx, node, c); err != nil {
			return "", fmt.Errorf("not wiped: %w", err)
		}
		return o.awaitBlank(ctx, node)
	})
}

func (o *Operator) awaitBlank(ctx context.Context, node string) (string, error) {
	// A blank node has no tunnel to be seen through.
	if o.NoWait || o.Router.Address(node) == "" {
		return "wiping", nil
	}
	return "reset; it is blank", o.Router.Await(ctx, node, func(_ *machinev1.StatusResponse, err error) (bool, error) {
		return errors.Is(err, client.ErrBlank), nil
	})
}

// leave has the cluster drain a node and forget it.
func (o *Operator) leave(ctx context.Context, node string) error {
	servers := o.survey(ctx)
	via, err := chooseServer(node, servers)
	if err != nil || via == "" {
		return err
	}
	o.Progress.Step(node, "leaving the cluster, through "+via)
	return o.Router.Call(ctx, via, func(c *client.Client) error {
		_, err := c.RemoveNode(ctx, &machinev1.RemoveNodeRequest{Name: node, SkipDrain: o.SkipDrain})
		return err
	})
}

// server is an etcd or control-plane node, as it was just seen.
type server struct {
	name         string
	controlPlane bool
	// err is why it did not answer. A blank node has none.
	err error
	// cluster is the ID of the one that it has been part of, if any.
	cluster string
	ready   bool
}

func (o *Operator) survey(ctx context.Context) []server {
	var servers []server
	for _, name := range o.Project.Names() {
		if roles := o.Project.Cluster.Nodes[name].Roles; roles.Server() {
			servers = append(servers, server{name: name, controlPlane: roles.Has(config.RoleControlPlane)})
		}
	}
	var asking sync.WaitGroup
	for i := range servers {
		asking.Go(func() {
			s := &servers[i]
			ctx, cancel := context.WithTimeout(ctx, reach.QueryTimeout)
			defer cancel()
			s.err = o.Router.Call(ctx, s.name, func(c *client.Client) error {
				status, err := c.Status(ctx, &machinev1.StatusRequest{})
				s.cluster, s.ready = status.GetClusterId(), status.GetReady()
				return err
			})
			if errors.Is(s.err, client.ErrBlank) {
				s.err = nil
			}
		})
	}
	asking.Wait()
	return servers
}

// chooseServer picks whom to ask to remove a node. It returns "" if all servers
// answer and none has a cluster, so that there is nothing to leave.
func chooseServer(node string, servers []server) (string, error) {
	// The wrong cluster would let go of any node, which would then be wiped.
	ids := map[string]string{}
	for _, s := range servers {
		ids[s.name] = s.cluster
	}
	if err := reach.OneCluster(ids); err != nil {
		return "", err
	}
	members := slices.DeleteFunc(slices.Clone(servers), func(s server) bool { return s.cluster == "" })
	if len(members) > 0 {
		// Only a control plane can drain, and the node itself loses etcd halfway.
		return slices.MinFunc(members, func(a, b server) int {
			return slices.Compare(drawbacks(a, node), drawbacks(b, node))
		}).name, nil
	}
	var silent []string
	for _, s := range servers {
		if s.err != nil {
			silent = append(silent, reach.Named(s.name, s.err).Error())
		}
	}
	if len(silent) == 0 {
		return "", nil
	}
	return "", fmt.Errorf("no etcd or control-plane node of the cluster answers:\n%s", strings.Join(silent, "\n"))
}

// drawbacks lists what speaks against asking s, the worst first.
func drawbacks(s server, node string) []int {
	list := make([]int, 3)
	for i, has := range []bool{!s.controlPlane, s.name == node, !s.ready} {
		if has {
			list[i] = 1
		}
	}
	return list
}
