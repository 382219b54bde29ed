package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	"github.com/keelson-os/keelson/internal/osctl/slot"
	"github.com/keelson-os/keelson/internal/pace"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// Options adjust a run. The zero value applies the file to all nodes, silently.
type Options struct {
	Progress *cli.Progress
	// Out receives the result, or the plan of a dry run.
	Out io.Writer
	// Nodes limits what is changed. The others are still asked whether a cluster exists.
	Nodes []string
	// Claims replace the codes that follow from the secrets.
	Claims map[string]identity.ClaimCode
	// At says where nodes are for now. Each is also looked for at its address in the file.
	At map[string]string
	// Image, if set, is what a blank node has to run before it is claimed.
	Image *slot.Source
	// DryRun has the nodes check their documents, and store nothing.
	DryRun bool
	// JSON is the form of what goes to Out.
	JSON bool
	Mode Mode
	// TryTimeout is how long a node that tries its settings may be out of reach, and
	// HealthTimeout how long it has to be ready again. Zero stands for the default.
	TryTimeout, HealthTimeout time.Duration
	// RefuseStale fails a run that would take back a change which the file seems never to have held.
	RefuseStale bool
	// Patience is how long a node that has joined before may stay silent. With
	// zero, and for a new node in any case, the run waits until its context ends.
	Patience time.Duration
	// AwaitDeploy also waits for the manifests and charts, and fails if one of them does.
	AwaitDeploy bool
	// Restore, if set, takes the nodes into a new epoch, all at once. None is ready until one is seeded.
	Restore *Restore
}

// Restore is the cluster that a restore is about to bring back.
type Restore struct {
	ClusterID string
	Epoch     uint64
	// Generations are those of the nodes' records in its data.
	Generations map[string]uint64
}

// run is the state of one call of Run. Only its loop touches it.
type run struct {
	Options
	project *project.Project
	router  *reach.Router
	nodes   []*node
	events  chan event
	// trust is the trust document for all nodes.
	trust document.Trust
	// declared is the digest of the file's manifests and charts.
	declared  string
	revisions revisions
	// told and lastStep are what has been shown of them.
	told     []string
	lastStep string
	// joined is nil until a server has listed the cluster's nodes.
	joined []string
	author author
	lease  *lease
	// tending has the goroutines that send events.
	tending sync.WaitGroup
}

// event carries news from a node's goroutine to the loop.
type event func()

func newRun(p *project.Project, opts Options) (*run, error) {
	if opts.Progress == nil {
		opts.Progress = cli.NewProgress(io.Discard)
	}
	if opts.Out == nil {
		opts.Out = io.Discard
	}
	opts.TryTimeout, opts.HealthTimeout = cmp.Or(opts.TryTimeout, DefaultTryTimeout), cmp.Or(opts.HealthTimeout, DefaultHealthTimeout)
	router, err := reach.New(p, opts.At)
	return &run{Options: opts, project: p, router: router, author: authorOf(p), events: make(chan event)}, err
}

func (r *run) newLink(name string, selected bool) *link {
	return &link{name: name, router: r.router, probe: r.router.Probe(name), mayClaim: selected, claims: r.Claims}
}

// linkFor is for a node that is to get the settings.
func (r *run) linkFor(name string, settings *document.Settings) *link {
	l := r.newLink(name, true)
	l.wanted, l.confirms = settings, settings != nil && !r.DryRun && r.Mode != Staged
	return l
}

// Run makes the nodes match the cluster file, and returns once all are ready.
func Run(ctx context.Context, p *project.Project, opts Options) error {
	r, err := newRun(p, opts)
	if err != nil {
		return err
	}
	defer r.router.Close()
	// This comes first, so that no node trusts an admin who cannot open the secrets.
	if err := r.reseal(); err != nil {
		return err
	}
	for _, name := range p.Names() {
		docs, err := p.Documents(name)
		if err != nil {
			return err
		}
		r.trust, r.declared = *docs.Trust, cmp.Or(docs.Settings.Deploy.Digest(), r.declared)
		n := &node{
			name: name, docs: docs, selected: len(opts.Nodes) == 0 || slices.Contains(opts.Nodes, name), link: r.newLink(name, false),
			outbox: make(chan []*machinev1.ApplyConfigRequest, 1), heard: time.Now(),
		}
		if n.selected {
			n.link = r.linkFor(name, docs.Settings)
		}
		r.nodes = append(r.nodes, n)
	}
	if opts.Restore != nil {
		r.trust.ClusterID, r.trust.Epoch = opts.Restore.ClusterID, opts.Restore.Epoch
	}
	if opts.DryRun {
		return r.dryRun(ctx)
	}

	defer r.tending.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for _, n := range r.nodes {
		imager := r.newImager(n)
		r.tending.Go(func() { r.tend(ctx, n, imager) })
	}
	if err := r.loop(ctx); err != nil {
		return errors.Join(err, r.leftUndone(), r.deployFault())
	}
	return errors.Join(r.report(), r.deployFault())
}

func (r *run) reseal() error {
	changes, err := r.project.Reseal(r.DryRun)
	switch {
	case len(changes) == 0:
	case r.DryRun && r.JSON:
		r.Progress.Step(project.SecretsFileName, "would be encrypted anew, to "+strings.Join(changes, " and "))
	case r.DryRun:
		_, err = fmt.Fprintf(r.Out, "%s: would change\n  %s\n", project.SecretsFileName, strings.Join(changes, "\n  "))
	default:
		r.Progress.Step(project.SecretsFileName, "encrypted anew, to "+strings.Join(changes, " and ")+"; commit it")
	}
	return err
}

func (r *run) loop(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return errors.Join(fmt.Errorf("%w; the same command goes on from here", context.Cause(ctx)), r.unfinished())
		case happen := <-r.events:
			happen()
		}
		// Who founds, and at which generation trust stands, depends on all nodes.
		if slices.ContainsFunc(r.nodes, func(n *node) bool { return !n.seen }) {
			continue
		}
		if err := r.decide(); err != nil {
			return err
		}
		// The first node that undoes its settings stops the run, and no other gets them.
		if slices.ContainsFunc(r.nodes, func(n *node) bool { return n.undone != nil }) {
			if r.windUp() {
				continue
			}
			return r.unfinished()
		}
		if err := r.advance(ctx); err != nil {
			return err
		}
		if !slices.ContainsFunc(r.nodes, r.awaits) {
			return r.unfinished()
		}
	}
}

// windUp reports whether any node keeps a run going that has failed.
func (r *run) windUp() (more bool) {
	for _, n := range r.nodes {
		if n.undone != nil && !n.ready() {
			r.Progress.Step(n.name, "has undone the change")
		}
		more = more || n.windingUp()
	}
	return more
}

func (r *run) tell(ctx context.Context, e event) {
	// What is seen through a cancelled context says nothing about the cluster.
	if ctx.Err() == nil {
		select {
		case r.events <- e:
		case <-ctx.Done():
		}
	}
}

// tend looks at one node again and again, and delivers what the loop hands it.
func (r *run) tend(ctx context.Context, n *node, imager *imager) {
	defer n.link.close()
	tell := func(e event) { r.tell(ctx, e) }
	for listed, start := false, time.Now(); ctx.Err() == nil; {
		s := imager.filter(ctx, n.link.look(ctx), func() { tell(func() { n.saw(sight{err: errImaging}) }) })
		if !listed && n.roles().Server() && s.status.GetReady() {
			joined := reach.Joined(ctx, n.link.probe.Client())
			listed = joined != nil
			tell(func() { r.noteJoined(joined) })
		}
		tell(func() { n.saw(s) })
		select {
		case requests := <-n.outbox:
			_, err := n.link.deliver(ctx, requests...)
			tell(func() { n.delivered(err) })
			if err != nil {
				reach.Sleep(ctx, reach.Poll)
			}
		case <-time.After(pace.Since(reach.Poll, start)):
		case <-ctx.Done():
		}
	}
}

func (r *run) noteJoined(joined []string) {
	if joined == nil || r.joined != nil {
		return
	}
	r.joined = joined
	for _, stray := range r.router.Unlisted(joined) {
		r.Progress.Step(stray.Name, stray.Warning)
	}
}

// awaits reports whether the run has to go on for the sake of n.
func (r *run) awaits(n *node) bool {
	if !n.selected || r.done(n) {
		return false
	}
	// A node that this run disturbed holds up others, and so keeps its time.
	gone := n.sight.err != nil && !n.imaged && !n.disturbed && n.tried == 0 && slices.Contains(r.joined, n.name)
	return !gone || r.Patience == 0 || time.Since(n.heard) < r.Patience
}
