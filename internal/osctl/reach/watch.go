package reach

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keelson-os/keelson/internal/pace"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

// QueryTimeout bounds a call that a node answers from memory.
const QueryTimeout = 10 * time.Second

// listTimeout is short, as a cluster without quorum never answers and the list is only advice.
const listTimeout = 2 * time.Second

// Probe asks one node for its status again and again, over one connection for
// as long as that lasts.
type Probe struct {
	router *Router
	node   string
	client *client.Client
}

// Probe returns a probe, which has yet to connect.
func (r *Router) Probe(node string) *Probe { return &Probe{router: r, node: node} }

// Close drops the connection. The next Status makes a new one.
func (p *Probe) Close() {
	Close(p.client)
	p.client = nil
}

// Client returns the connection over which Status last succeeded.
func (p *Probe) Client() *client.Client { return p.client }

// Status makes one attempt.
func (p *Probe) Status(ctx context.Context) (*machinev1.StatusResponse, error) {
	if p.client == nil {
		c, err := p.router.Dial(ctx, p.node)
		if err != nil {
			return nil, err
		}
		p.client = c
	}
	ctx, cancel := context.WithTimeout(ctx, QueryTimeout)
	defer cancel()
	status, err := p.client.Status(ctx, &machinev1.StatusRequest{})
	if err != nil {
		p.Close()
	}
	return status, err
}

// WaitingFor completes the words "waiting for", given what Status returned. It
// is empty for a node that is ready.
func WaitingFor(status *machinev1.StatusResponse, err error) string {
	switch {
	case errors.Is(err, client.ErrBlank):
		return "a config, as the node is blank; run: osctl apply-config"
	case errors.Is(err, client.ErrLocked):
		return "its recovery key: " + client.Message(err)
	case Refused(err):
		return "access: " + client.Message(err)
	case err != nil:
		return "contact: " + client.Message(err)
	case status.GetReady():
		return ""
	case len(status.GetConfigErrors()) > 0:
		return "a config that it can carry out: " + strings.Join(status.GetConfigErrors(), "; ")
	case len(status.GetWaitingFor()) > 0:
		return status.GetWaitingFor()[0].GetReason()
	}
	return "its services to start"
}

// Step is WaitingFor as a line of progress.
func Step(status *machinev1.StatusResponse, err error) string {
	if err != nil && !errors.Is(err, client.ErrBlank) && !errors.Is(err, client.ErrLocked) && !Refused(err) {
		// The cause changes from one attempt to the next while a node boots.
		return "waiting for it to answer"
	}
	if reason := WaitingFor(status, err); reason != "" {
		return "waiting for " + reason
	}
	return "ready"
}

// Await polls a node until done, which sees every attempt, returns true or an
// error. If ctx ends first, the error says what the node was waiting for.
func (r *Router) Await(ctx context.Context, node string, done func(*machinev1.StatusResponse, error) (bool, error)) error {
	probe := r.Probe(node)
	defer probe.Close()
	reason := "it to answer"
	for start := time.Now(); ; {
		status, err := probe.Status(ctx)
		if ctx.Err() != nil {
			break
		}
		if Refused(err) {
			return err
		}
		if ok, err := done(status, err); ok || err != nil {
			return err
		}
		if reason = WaitingFor(status, err); reason == "" {
			reason = "it to carry out the request; see: osctl logs machined"
		}
		if !Sleep(ctx, pace.Since(Poll, start)) {
			break
		}
	}
	return fmt.Errorf("%w while waiting for %s", context.Cause(ctx), reason)
}

// Joined asks a server for the names of the nodes that are in the cluster. It
// returns nil if the server cannot say.
func Joined(ctx context.Context, c *client.Client) []string {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	list, err := c.ListNodes(ctx, &machinev1.ListNodesRequest{})
	if err != nil {
		return nil
	}
	names := []string{}
	for _, node := range list.GetNodes() {
		if !node.GetRemoved() {
			names = append(names, node.GetName())
		}
	}
	slices.Sort(names)
	return names
}

// Stray is a node that is in the cluster, but not in the cluster file.
type Stray struct {
	Name string
	// Warning follows the name.
	Warning string
}

// Unlisted picks the strays from the nodes that have joined.
func (r *Router) Unlisted(joined []string) []Stray {
	var strays []Stray
	for _, name := range joined {
		if _, listed := r.project.Cluster.Nodes[name]; !listed {
			strays = append(strays, Stray{name, fmt.Sprintf("in the cluster, but not in %s; add it there, or run: osctl remove %s", r.project.File, name)})
		}
	}
	return strays
}
