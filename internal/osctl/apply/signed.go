package apply

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	"github.com/keelson-os/keelson/internal/pace"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// ParseSigned reads either form that `osctl render` prints. Judging the
// signatures is left to the node.
func ParseSigned(data []byte) (document.Bundle, error) {
	var envelope struct {
		PayloadType string `json:"payloadType"`
	}
	if json.Unmarshal(data, &envelope) == nil && envelope.PayloadType != "" {
		return document.Bundle{Version: document.FormatVersion, Settings: data}, nil
	}
	bundle, err := document.ParseBundle(data)
	if errors.Is(err, document.ErrMalformed) {
		err = errors.New("this is neither whole signed settings nor a whole bundle; make one with: osctl render NODE")
	}
	return bundle, err
}

// Signed sends documents that were signed earlier, as they are, and waits until
// the node is ready. The node is the one that they name, unless opts names one.
func Signed(ctx context.Context, p *project.Project, bundle document.Bundle, opts Options) error {
	name, err := addressee(p, bundle, opts.Nodes)
	if err != nil {
		return err
	}
	r, err := newRun(p, opts)
	if err != nil {
		return err
	}
	defer r.router.Close()
	var settings *document.Settings
	if peeked, err := document.Peek[document.Settings](bundle.Settings); err == nil {
		settings = &peeked
	}
	l := r.linkFor(name, settings)
	defer l.close()
	response, err := r.deliverSigned(ctx, l, bundle)
	if err == nil && !opts.DryRun && opts.Mode != Staged {
		err = r.awaitGeneration(ctx, l, response.GetGeneration())
	}
	if err != nil {
		return reach.Named(name, err)
	}
	o := outcome{Name: name, Result: "changed", Generation: response.GetGeneration()}
	switch {
	case !response.GetChanged():
		o.Result = "unchanged"
	case opts.DryRun:
		o.Result = "would change"
	case opts.Mode == Staged:
		o.Result = "staged"
	}
	if opts.JSON {
		return r.printJSON([]outcome{o})
	}
	_, err = fmt.Fprintf(r.Out, "%s: %s, generation %d\n", name, o.Result, o.Generation)
	return err
}

func addressee(p *project.Project, bundle document.Bundle, nodes []string) (string, error) {
	if len(nodes) == 0 && len(p.Cluster.Nodes) == 1 {
		nodes = p.Names()
	}
	if len(nodes) > 0 {
		return nodes[0], nil
	}
	settings, err := document.Peek[document.Settings](bundle.Settings)
	if err == nil {
		_, err = p.Node(settings.Node)
	}
	return settings.Node, err
}

func (r *run) deliverSigned(ctx context.Context, l *link, bundle document.Bundle) (*machinev1.ApplyConfigResponse, error) {
	for {
		var response *machinev1.ApplyConfigResponse
		s := l.look(ctx)
		err := s.err
		if err == nil {
			response, err = r.offerSigned(ctx, l, s, bundle)
		}
		if err == nil || isFinal(err) || r.DryRun {
			return response, err
		}
		if s.err == nil && !reach.Lost(err) {
			r.Progress.Step(l.name, "waiting for it to take its config: "+client.Message(err))
		} else {
			r.Progress.Step(l.name, reach.Step(nil, err))
		}
		if !reach.Sleep(ctx, reach.Poll) {
			return nil, fmt.Errorf("%w, and not applied: %w", context.Cause(ctx), err)
		}
	}
}

func (r *run) offerSigned(ctx context.Context, l *link, s sight, bundle document.Bundle) (*machinev1.ApplyConfigResponse, error) {
	u := update{Documents: project.Documents{Settings: l.wanted}}
	if s.have != nil && l.wanted != nil && l.wanted.Node == l.name {
		u.changes, u.places = settingsChanges(s.have.settings, *l.wanted), s.status.GetAdmissionGeneration() > s.have.settings.Generation
	}
	m, err := chooseMethod(r.Mode, s.have, u)
	if err != nil {
		return nil, finalError{err}
	}
	if m.turn = m.turn && s.status.GetReady(); m.warning != "" {
		r.Progress.Step(l.name, "warning: "+m.warning)
	}
	response, err := l.deliver(ctx, r.request(bundle, m))
	if isFinal(err) && len(u.changes) > 0 && l.wanted.Generation <= s.have.highest() {
		err = finalError{fmt.Errorf("%s\nThe node has %s. These settings differ from it in:\n  %s", client.Message(err), s.have.credit(), list(u.changes, Change.String, "\n  "))}
	}
	return response, err
}

// awaitGeneration sees the node through its trial, if there is one, and until it is ready.
func (r *run) awaitGeneration(ctx context.Context, l *link, generation uint64) error {
	n := &node{name: l.name, selected: true, tried: generation, wasReady: true}
	r.nodes = []*node{n}
	for start := time.Now(); ; {
		if s := l.look(ctx); ctx.Err() == nil {
			n.saw(s)
		}
		done, err := n.reached(generation)
		if err != nil || done && !r.deploys(n) {
			return err
		}
		if done && n.sight.deployed().GetSettled() {
			return r.deployFault()
		}
		r.Progress.Step(l.name, reach.Step(n.sight.status, n.sight.err))
		if !reach.Sleep(ctx, pace.Since(reach.Poll, start)) {
			return cmp.Or(n.undone, fmt.Errorf("%w while waiting for %s", context.Cause(ctx), n.waitingFor()))
		}
	}
}

func (n *node) reached(generation uint64) (bool, error) {
	if isFinal(n.sight.err) {
		return false, n.sight.err
	}
	if n.current() {
		n.followTrial()
	}
	switch status := n.sight.status; {
	case n.undone != nil && !n.windingUp():
		return false, n.undone
	case n.undone != nil, n.tried != 0, !n.current():
		return false, nil
	case status.GetGeneration() < generation:
		return false, fmt.Errorf("generation %d gave way to other settings before the node kept it; see: osctl history -n %s", generation, n.name)
	case status.GetAdmissionGeneration() > status.GetGeneration():
		return false, fmt.Errorf("the cluster knows an earlier machine of this name, and admits this one from generation %d on; run: osctl apply-config -n %s", status.GetAdmissionGeneration(), n.name)
	default:
		return status.GetReady(), configFault(status.GetConfigErrors())
	}
}

// NextSettings signs a node's settings at the given generation. With zero it
// asks the node, and takes the generation after the node's.
func NextSettings(ctx context.Context, p *project.Project, name string, generation uint64) (document.Envelope, error) {
	docs, err := p.Documents(name)
	if err != nil {
		return nil, err
	}
	settings := docs.Settings
	if settings.Generation = generation; settings.Deploy != nil {
		settings.Deploy.Revision = max(generation, 1)
	}
	if generation == 0 {
		if err := follow(ctx, p, settings); err != nil {
			return nil, fmt.Errorf("%w\nSettings follow the node's generation. To render them without the node, add --generation N", reach.Named(name, err))
		}
	}
	bundle, err := p.Sign(project.Documents{Settings: settings})
	return bundle.Settings, err
}

// follow makes settings the successor of those that the node holds.
func follow(ctx context.Context, p *project.Project, settings *document.Settings) error {
	r, err := newRun(p, Options{})
	if err != nil {
		return err
	}
	defer r.router.Close()
	l := r.newLink(settings.Node, false)
	defer l.close()
	switch s := l.look(ctx); {
	case s.err != nil:
		return s.err
	case s.blank:
		settings.Generation = 1
	default:
		settings.Generation = max(s.have.highest()+1, s.status.GetAdmissionGeneration())
		if settings.Spec.Roles.Has(config.RoleControlPlane) {
			succeed(settings, s)
		}
		if s.status.GetClusterId() == "" {
			settings.Founder = s.have.settings.Founder
		}
	}
	return nil
}
