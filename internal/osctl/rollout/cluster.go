package rollout

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	"github.com/keelson-os/keelson/internal/osctl/slot"
	rolloutv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/rollout/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	// callTimeout bounds a call that needs a quorum or an apiserver.
	callTimeout = 45 * time.Second
	// pausePatience is how long a rollout waits for a cluster that is unwell. It spans a reboot.
	pausePatience = 5 * time.Minute
	// recoveryPatience is how long a node that the rollout has disturbed is given to be ready again.
	recoveryPatience = 3 * time.Minute
	lookInterval     = 500 * time.Millisecond
)

// cluster asks whichever server can answer. It is safe for concurrent use.
type cluster struct {
	project *project.Project
	router  *reach.Router
	// moving are the nodes to ask last.
	moving atomic.Pointer[[]string]
	// failed is the server that was last asked in vain.
	failed atomic.Pointer[string]
}

// request is one call, to the named server.
type request func(ctx context.Context, server string, c rolloutv1.RolloutServiceClient) error

// servers lists those with the given role first.
func (c *cluster) servers(prefer config.Role) []string {
	nodes, moving, failed := c.project.Cluster.Nodes, c.moving.Load(), c.failed.Load()
	rank := func(name string) (rank int) {
		for _, worse := range []bool{!nodes[name].Roles.Has(prefer), moving != nil && slices.Contains(*moving, name), failed != nil && *failed == name} {
			if rank *= 2; worse {
				rank++
			}
		}
		return rank
	}
	names := slices.DeleteFunc(c.project.Names(), func(name string) bool { return !nodes[name].Roles.Server() })
	slices.SortStableFunc(names, func(a, b string) int { return rank(a) - rank(b) })
	return names
}

// noServerError wraps the first server's reason when none could answer.
type noServerError struct{ error }

// ask tries each server once, for at most limit.
func (c *cluster) ask(ctx context.Context, prefer config.Role, limit time.Duration, call request) error {
	var first error
	for _, server := range c.servers(prefer) {
		err := c.askOne(ctx, server, limit, call)
		if !slot.Passing(err) && !errors.Is(err, client.ErrBlank) && !errors.Is(err, context.Canceled) {
			return err
		}
		c.failed.Store(&server)
		first = cmp.Or(first, reach.Named(server, err))
	}
	return noServerError{cmp.Or(first, errors.New("the cluster file has no etcd node"))}
}

func (c *cluster) askOne(ctx context.Context, server string, limit time.Duration, call request) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	conn, err := c.router.Dial(ctx, server)
	if err != nil {
		return err
	}
	defer reach.Close(conn)
	return call(ctx, server, rolloutv1.NewRolloutServiceClient(conn.Conn()))
}

// insist is ask until a server answers, or patience ends.
func (c *cluster) insist(ctx context.Context, prefer config.Role, limit time.Duration, call request) error {
	for start := time.Now(); ; {
		err := c.ask(ctx, prefer, limit, call)
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if !errors.As(err, new(noServerError)) || time.Since(start) > pausePatience {
			return err
		}
		reach.Sleep(ctx, lookInterval)
	}
}

// look asks every node, and one server about the cluster.
func (c *cluster) look(ctx context.Context, evictions bool) View {
	names := c.project.Names()
	v := View{Nodes: make([]Node, len(names))}
	var looking sync.WaitGroup
	for i, name := range names {
		looking.Go(func() { v.Nodes[i] = c.lookAt(ctx, name) })
	}
	looking.Wait()
	v.SurveyErr = c.ask(ctx, config.RoleControlPlane, callTimeout, func(ctx context.Context, _ string, server rolloutv1.RolloutServiceClient) error {
		survey, err := server.Survey(ctx, &rolloutv1.SurveyRequest{Evictions: evictions})
		if err != nil {
			return err
		}
		// The first answer stands unless another server knows more.
		if v.Survey == nil || survey.GetKubernetesError() == "" {
			v.Survey = survey
		}
		if why := kubernetesObstacle(v); why != "" {
			return status.Error(codes.Unavailable, why)
		}
		return nil
	})
	return v
}

func (c *cluster) lookAt(ctx context.Context, name string) Node {
	n := Node{Name: name, Roles: c.project.Cluster.Nodes[name].Roles}
	probe := c.router.Probe(name)
	defer probe.Close()
	if n.Status, n.Err = probe.Status(ctx); n.Err == nil {
		n.Slots, n.Err = slot.Slots(ctx, probe.Client())
	}
	if n.Err != nil {
		n.Status, n.Slots = nil, nil
	}
	// The node is what it was last told, whatever the file says by now.
	if roles := n.Status.GetRoles(); len(roles) > 0 {
		n.Roles = nil
		for _, role := range roles {
			n.Roles = append(n.Roles, config.Role(role))
		}
	}
	return n
}
