package dashboard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/osctl/reach"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	statsv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/stats/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

// patience is how late an answer may be. A node that has lost power closes no
// connection, and it takes many seconds more for a call to it to fail.
const patience = 3 * time.Second

// report is the outcome of one poll.
type report struct {
	at     time.Time
	client *client.Client
	status *machinev1.StatusResponse
	sample *statsv1.SampleResponse
	// err says why there is no status, or else no sample.
	err error
}

// node is what is known of one.
type node struct {
	name     string
	interval time.Duration

	last report
	// before is the sample of the poll before, if the counters have run on since.
	before *statsv1.SampleResponse
	// heard is when it last answered, and services what it ran then.
	heard    time.Time
	services []string
	history  history
}

func (b *board) poll(ctx context.Context, probe *reach.Probe, n *node) {
	defer probe.Close()
	ticker := time.NewTicker(b.Interval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		r := ask(ctx, probe)
		b.change(func() { n.record(r) })
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}

func ask(ctx context.Context, probe *reach.Probe) (r report) {
	if r.status, r.err = probe.Status(ctx); r.err == nil {
		ctx, cancel := context.WithTimeout(ctx, reach.QueryTimeout)
		defer cancel()
		r.client = probe.Client()
		r.sample, r.err = statsv1.NewStatsServiceClient(r.client.Conn()).Sample(ctx, &statsv1.SampleRequest{})
	}
	if reach.Lost(r.err) {
		// The status is as old as the wait was long.
		r.status, r.client = nil, nil
	}
	r.at = time.Now()
	return r
}

func (n *node) record(r report) {
	columns := 1
	if !n.last.at.IsZero() {
		columns = max(1, int((r.at.Sub(n.last.at)+n.interval/2)/n.interval))
	}
	n.before = n.last.sample
	if r.status.GetBootId() != n.last.status.GetBootId() {
		n.before = nil
	}
	n.last = r
	n.history.add(between(n.before, r.sample), columns)
	if r.status != nil {
		n.heard, n.services = r.at, r.services()
	}
}

// servicesOf stands in for the list of a node that gives no figures.
var servicesOf = map[string][]string{
	"etcd":          {"etcd"},
	"control-plane": {"apiserver", "containerd", "controller-manager", "kubelet", "scheduler"},
	"worker":        {"containerd", "kubelet"},
}

// services leaves out machined, which every node has.
func (r report) services() (names []string) {
	for _, s := range r.sample.GetServices() {
		if s.GetName() != "machined" {
			names = append(names, s.GetName())
		}
	}
	if r.sample == nil {
		for _, role := range r.status.GetRoles() {
			names = append(names, servicesOf[role]...)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (n *node) logNames() []string {
	return append(append([]string{"machined"}, n.services...), "kernel")
}

// state is a node's health in one word.
type state string

const (
	connecting state = "connecting"
	ready      state = "ready"
	waiting    state = "waiting"
	silent     state = "silent"
	down       state = "down"
	blank      state = "blank"
	locked     state = "locked"
	refused    state = "refused"
)

// outlook is a node at one moment. Its status and sample are nil unless they are current.
type outlook struct {
	*node
	state state
	// reason completes "waiting for".
	reason string
	status *machinev1.StatusResponse
	sample *statsv1.SampleResponse
}

func (n *node) at(now time.Time) outlook {
	o, r := outlook{node: n}, n.last
	switch age := now.Sub(r.at); {
	case r.at.IsZero():
		o.state = connecting
	case r.status == nil:
		o.state, o.reason = failure(r.err), reach.WaitingFor(nil, r.err)
	case age > n.interval+patience:
		o.state, o.reason = silent, fmt.Sprintf("an answer; the last came %s ago", duration(age))
	default:
		o.state, o.reason, o.status, o.sample = waiting, reach.WaitingFor(r.status, nil), r.status, r.sample
		if r.status.GetReady() {
			o.state = ready
		}
	}
	return o
}

func failure(err error) state {
	switch {
	case errors.Is(err, client.ErrBlank):
		return blank
	case errors.Is(err, client.ErrLocked):
		return locked
	case reach.Refused(err):
		return refused
	}
	return down
}

// noFigures says why a node that answers has no sample.
func (o outlook) noFigures() string {
	switch {
	case o.status == nil || o.sample != nil:
		return ""
	case status.Code(o.last.err) == codes.Unimplemented:
		return "no figures: the node's release has none; see: osctl upgrade"
	}
	return "no figures: " + client.Message(o.last.err)
}
