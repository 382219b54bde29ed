package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/osctl/reach"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// decide plans every node's update from the latest sights, and returns the
// faults that end the run.
func (r *run) decide() error {
	for _, n := range r.nodes {
		// Even one that is not selected says that a blank node would get keys that are out of date.
		if n.sight.have != nil && n.docs.Secrets != nil {
			if err := checkKeys(r.trust, n.sight.have.trust); err != nil {
				return reach.Named(n.name, err)
			}
		}
	}
	shared, err := r.sharedGoal()
	if err != nil {
		return err
	}
	r.planRevisions()
	var faults []error
	for _, n := range r.nodes {
		if n.selected {
			faults = append(faults, reach.Named(n.name, r.decideNode(n, shared)))
		}
	}
	return errors.Join(faults...)
}

func (r *run) sharedGoal() (goal, error) {
	reached := map[string]memory{}
	var holdings []document.Trust
	allEtcdAnswer := true
	for _, n := range r.nodes {
		switch have := n.sight.have; {
		case n.sight.blank:
			reached[n.name] = memory{blank: true}
		case have != nil:
			reached[n.name] = memory{
				clusterID: n.sight.status.GetClusterId(), founder: have.settings.Founder,
				voter: n.sight.status.GetEtcd() == machinev1.EtcdRole_ETCD_ROLE_VOTER,
			}
			holdings = append(holdings, have.trust)
		case n.roles().Has(config.RoleEtcd):
			allEtcdAnswer = false
		}
	}
	// A node that is out of sight for a moment must not lower the generation.
	r.trust = planTrust(r.trust, holdings)
	if r.Restore != nil {
		return goal{trust: r.trust}, nil
	}
	founder, err := chooseFounder(r.project.Cluster.Nodes, reached)
	return goal{trust: r.trust, founder: founder, refound: allEtcdAnswer && founder != ""}, err
}

func (r *run) decideNode(n *node, g goal) error {
	n.update = update{}
	if have := n.sight.have; have != nil {
		n.followTrial()
		n.base, n.wasReady = cmp.Or(n.base, have.settings.Generation), n.wasReady || n.ready()
	}
	switch {
	case n.undone != nil:
		return nil
	case isFinal(n.sight.err):
		return n.sight.err
	case !n.answers() && (n.sight.err == nil || !isFinal(n.setback)):
		// A refusal waits for the next look, which may show that someone else came first.
		return nil
	case !n.answers():
		return n.setback
	}
	if err := r.planNode(n, g); err != nil {
		return err
	}
	return r.check(n)
}

func (r *run) planNode(n *node, g goal) (err error) {
	g.docs, g.admission, g.stage = n.docs, n.sight.status.GetAdmissionGeneration(), r.Mode == Staged
	g.deployed, g.revisions, g.raises = n.sight.deployed(), r.revisions, r.AwaitDeploy && r.Mode != Staged
	if r.Restore != nil {
		g.recorded = r.Restore.Generations[n.name]
	}
	if n.update, err = plan(g, n.sight.have); err != nil {
		what := "the file's trust section differs from the node's"
		if n.sight.blank {
			what = "the node is blank"
		}
		return fmt.Errorf("%s, and %w", what, r.project.RequireAdmin())
	}
	// A restore leaves nothing to go back to.
	if r.Restore == nil {
		n.method, err = chooseMethod(r.Mode, n.sight.have, n.update)
	}
	return err
}

// check keeps up with a node that answers, and returns the fault in it.
func (r *run) check(n *node) error {
	if n.ready() {
		n.disturbed = false
	}
	if err := cmp.Or(r.checkRivals(n), n.checkRaises()); err != nil {
		return err
	}
	if isFinal(n.setback) {
		return n.setback
	}
	if !n.update.empty() {
		return nil
	}
	have := n.sight.have
	// The trial may be that of a run that was interrupted.
	n.matched, n.setback, n.base, n.tried = true, nil, have.settings.Generation, have.state.GetTried()
	if n.current() && n.tried == 0 && r.Mode != Staged {
		return configFault(n.sight.status.GetConfigErrors())
	}
	return nil
}

func (r *run) checkRivals(n *node) error {
	have := n.sight.have
	if have == nil && !r.DryRun {
		return r.checkNewcomer(n)
	}
	if have == nil || !n.update.edited && !n.update.drops {
		return nil
	}
	// Going on would have two runs overwrite each other without end.
	if n.matched || have.settings.Generation > n.base {
		return rivalError(have, n.update.changes)
	}
	// A dry run shows its plan first.
	if r.DryRun {
		return nil
	}
	return r.checkStale(n)
}

func configFault(faults []string) error {
	if len(faults) == 0 {
		return nil
	}
	return fmt.Errorf("the node cannot carry out its config: %s\nCorrect the cluster file, and apply it again", strings.Join(faults, "; "))
}

// advance sends the updates that are due, and shows every node's step.
func (r *run) advance(ctx context.Context) error {
	leased := r.mindLease(ctx)
	turns := make([]turn, len(r.nodes))
	for i, n := range r.nodes {
		turns[i] = n.turn()
		// A restore leaves no quorum to spare, and staged settings cost none.
		turns[i].server = turns[i].server && r.Restore == nil && (n.method.way != staged || n.update.Secrets != nil)
		turns[i].pending = turns[i].pending && (leased || !n.needsLease())
	}
	r.showDeploy()
	now, awaited := due(turns)
	for _, n := range r.nodes {
		if !slices.Contains(now, n.name) {
			r.show(n, awaited)
			continue
		}
		requests, err := r.requests(n)
		if err != nil {
			return err
		}
		r.announce(n)
		n.send(requests)
	}
	return nil
}

func (r *run) announce(n *node) {
	if n.setback != nil {
		r.Progress.Step(n.name, "waiting for "+n.waitingFor())
		return
	}
	if n.method.warning != "" {
		r.Progress.Step(n.name, "warning: "+n.method.warning)
	}
	verb := cmp.Or(map[way]string{tried: "trying: ", staged: "staging: "}[n.method.way], "applying: ")
	r.Progress.Step(n.name, verb+list(n.update.changes, Change.String, "; "))
}

func (r *run) show(n *node, awaited string) {
	switch {
	case !n.selected, errors.Is(n.sight.err, errImaging):
	case n.needsLease() && r.lease != nil && r.lease.rival != "":
		r.Progress.Step(n.name, "waiting for another change to end ("+r.lease.rival+")")
	case !n.update.empty() && awaited != "":
		r.Progress.Step(n.name, "waiting for its turn, once "+awaited+" is ready")
	case !n.update.empty():
	case n.sight.err != nil || n.current():
		r.Progress.Step(n.name, reach.Step(n.sight.status, n.sight.err))
	}
}
