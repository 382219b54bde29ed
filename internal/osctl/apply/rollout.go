package apply

import (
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

func (r *run) decideNode(n *node, g goal) (err error) {
	n.update = update{}
	switch {
	case isFinal(n.setback):
		return n.setback
	case isFinal(n.sight.err):
		return n.sight.err
	case !n.answers():
		return nil
	}
	g.docs, g.admission = n.docs, n.sight.status.GetAdmissionGeneration()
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
	return n.check()
}

// check keeps up with a node that answers, and returns the fault in it.
func (n *node) check() error {
	if n.ready() {
		n.disturbed = false
	}
	switch {
	case n.matched && n.update.edited:
		// Going on would have two runs overwrite each other without end.
		return errors.New("someone else applied another config meanwhile; bring the cluster file up to date, and see what differs with: osctl apply-config --dry-run")
	case !n.update.empty():
		return nil
	}
	n.matched, n.setback = true, nil
	if n.current() {
		return configFault(n.sight.status.GetConfigErrors())
	}
	return nil
}

func configFault(faults []string) error {
	if len(faults) == 0 {
		return nil
	}
	return fmt.Errorf("the node cannot carry out its config: %s\nCorrect the cluster file, and apply it again", strings.Join(faults, "; "))
}

// advance sends the updates that are due, and shows every node's step.
func (r *run) advance() error {
	turns := make([]turn, len(r.nodes))
	for i, n := range r.nodes {
		turns[i] = n.turn()
		// A restore leaves no quorum to spare.
		turns[i].server = turns[i].server && r.Restore == nil
	}
	now, awaited := due(turns)
	for _, n := range r.nodes {
		if !slices.Contains(now, n.name) {
			r.show(n, awaited)
			continue
		}
		bundle, err := r.project.Sign(n.update.Documents)
		if err != nil {
			return err
		}
		if n.setback != nil {
			r.Progress.Step(n.name, "waiting for "+n.waitingFor())
		} else {
			r.Progress.Step(n.name, "applying: "+strings.Join(n.update.changes, "; "))
		}
		n.send(bundle)
	}
	return nil
}

func (r *run) show(n *node, awaited string) {
	switch {
	case !n.selected, errors.Is(n.sight.err, errImaging):
	case !n.update.empty():
		r.Progress.Step(n.name, "waiting for its turn, once "+awaited+" is ready")
	case n.sight.err != nil || n.current():
		r.Progress.Step(n.name, reach.Step(n.sight.status, n.sight.err))
	}
}
