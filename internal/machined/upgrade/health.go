package upgrade

import (
	"errors"
	"slices"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
)

// Health is how a node was before an upgrade, which is how it has to be after it.
type Health struct {
	Configured bool `json:"configured,omitempty"`
	Ready      bool `json:"ready,omitempty"`
	// Runtime means that containerd was healthy, which takes no other node.
	Runtime bool `json:"runtime,omitempty"`
}

var strictest = Health{Configured: true, Ready: true}

// othersWait leaves out this package's own wait, which is for the outcome.
func othersWait(g *graph.Graph) (reasons []string) {
	for _, w := range g.Waiting() {
		if w.Controller != controllerName {
			reasons = append(reasons, w.Reason)
		}
	}
	return reasons
}

func healthOf(g *graph.Graph) Health {
	_, configured := resources.Config.Get(g)
	runtime, _ := resources.Service.GetID(g, resources.Containerd)
	return Health{Configured: configured, Ready: configured && len(othersWait(g)) == 0, Runtime: runtime.Healthy}
}

// lacks lists what keeps the node from being as it was, first cause first. A node
// that was not ready need only be healthy by itself: the cause may lie elsewhere,
// or be what the new image is to mend.
func lacks(g *graph.Graph, before Health) []string {
	if before.Ready {
		// No waits say nothing while controllers have yet to run, so look before and after.
		settled := g.Settled()
		if reasons := othersWait(g); len(reasons) > 0 {
			return reasons
		} else if !settled || !g.Settled() {
			return []string{"the controllers to come to rest"}
		}
	}
	var reasons []string
	for _, err := range lacksLocally(g, before) {
		if w, ok := errors.AsType[*wait.Error](err); ok {
			reasons = append(reasons, w.Reason)
		}
	}
	return slices.Compact(reasons)
}

func lacksLocally(r graph.Reader, before Health) []error {
	errs := []error{need(resources.Modules.Need(r))}
	for _, name := range []string{layout.PartitionMeta, layout.PartitionState, layout.PartitionEtcd, layout.PartitionData} {
		errs = append(errs, need(resources.Volume.NeedID(r, name)))
	}
	// With these the API answers, so the node can be mended or upgraded again.
	errs = append(errs, need(resources.Identity.Need(r)), need(resources.Addresses.Need(r)))
	if before.Configured {
		errs = append(errs, need(resources.Config.Need(r)))
	}
	if runtime, _ := resources.Service.GetID(r, resources.Containerd); before.Runtime && !runtime.Healthy {
		errs = append(errs, wait.For("%s to become healthy", resources.Containerd))
	}
	return errs
}

func need[T any](_ T, err error) error { return err }
