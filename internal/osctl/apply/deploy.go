package apply

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/osctl/cli"
)

// deployStep heads the progress of the manifests and charts, which is the whole cluster's.
const deployStep = "manifests and charts"

// maxRaises ends a race of two runs, each of which would put its declarations above the other's for ever.
const maxRaises = 4

// deploys reports whether the run is to see n through its manifests and charts.
func (r *run) deploys(n *node) bool {
	return r.AwaitDeploy && r.Mode != Staged && n.selected && n.sight.have != nil && n.sight.have.settings.Deploy != nil
}

// deploying reports whether n has yet to say how they went.
func (r *run) deploying(n *node) bool {
	state := n.sight.deployed()
	return r.deploys(n) && (!state.GetSettled() || state.GetDigest() != r.declared && state.GetRevision() > 0)
}

// showDeploy follows the first control plane that has the file's declarations.
func (r *run) showDeploy() {
	i := slices.IndexFunc(r.nodes, func(n *node) bool {
		state := n.sight.deployed()
		return r.AwaitDeploy && n.changed && state.GetRevision() >= max(r.revisions.least, 1) && state.GetDigest() == r.declared
	})
	if i < 0 {
		return
	}
	state := r.nodes[i].sight.deployed()
	for _, sentence := range slices.Concat(state.GetFailures(), state.GetKept()) {
		if !slices.Contains(r.told, sentence) {
			r.told = append(r.told, sentence)
			r.Progress.Step(deployStep, sentence)
		}
	}
	step := "done"
	if !state.GetSettled() {
		step = strings.TrimSpace("applying " + strings.Join(state.GetPending(), ", "))
	}
	if step != r.lastStep && (step != "done" || len(state.GetFailures()) == 0) {
		r.lastStep = step
		r.Progress.Step(deployStep, step)
	}
}

// deployFault has the failures that the control planes report.
func (r *run) deployFault() error {
	var failures []string
	for _, n := range r.nodes {
		if r.deploys(n) || r.AwaitDeploy && n.undone != nil {
			failures = append(failures, n.sight.deployed().GetFailures()...)
		}
	}
	if len(failures) == 0 {
		return nil
	}
	slices.Sort(failures)
	for i := range failures {
		failures[i] = cli.Clean(failures[i])
	}
	return errors.New(strings.Join(slices.Compact(failures), "\n") + "\nThe control planes keep trying. Mend the cause, and run osctl apply-config again")
}

func (n *node) checkRaises() error {
	if n.raises > maxRaises {
		return fmt.Errorf("someone else keeps applying other manifests and charts; agree on one cluster file, and see: osctl history -n %s", n.name)
	}
	return nil
}
