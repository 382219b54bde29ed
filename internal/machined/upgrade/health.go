package upgrade

import (
	"errors"
	"slices"

	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/cluster/node"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
)

// Health is how a node was before an upgrade, which is how it has to be after it.
type Health struct {
	Configured bool `json:"configured,omitempty"`
	Ready      bool `json:"ready,omitempty"`
	// NodeReady and Services hold a node that waited for something else to what did work.
	NodeReady bool `json:"nodeReady,omitempty"`
	// Services are those of vital that were healthy, and etcd on any voter.
	Services []string `json:"services,omitempty"`
}

// vital leaves out the services that stay healthy while the cluster is down, but cannot start then.
var vital = []string{resources.Containerd, resources.Etcd, resources.APIServer}

// nodeController is the one that waits while the Node is not Ready.
const nodeController = "node"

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
	_, posted := node.Registered.Get(g)
	_, waits := graph.Waits.GetID(g, nodeController)
	apiservers, _ := resources.Balancer.GetID(g, resources.APIServer)
	health := Health{
		Configured: configured,
		Ready:      configured && len(othersWait(g)) == 0,
		NodeReady:  posted && !waits && len(apiservers.Healthy) > 0,
	}
	// A voter's etcd may just be restarting. One that stays down holds up every
	// other member, so no image may pass without it.
	seat, _ := etcd.OwnSeat.Get(g)
	votes := seat != nil && seat.Voted
	for _, name := range vital {
		if status, _ := resources.Service.GetID(g, name); status.Healthy || name == resources.Etcd && votes {
			health.Services = append(health.Services, name)
		}
	}
	return health
}

// lacks lists what keeps the node from being as it was, first cause first. A node
// that was not ready need only be healthy by itself, and lose nothing that worked:
// the cause may lie elsewhere, or be what the new image is to mend.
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
	for _, err := range essentials(g, before) {
		if w, ok := errors.AsType[*wait.Error](err); ok {
			reasons = append(reasons, w.Reason)
		}
	}
	return slices.Compact(reasons)
}

func essentials(r graph.Reader, before Health) []error {
	errs := []error{need(resources.Modules.Need(r))}
	for _, name := range []string{layout.PartitionMeta, layout.PartitionState, layout.PartitionEtcd, layout.PartitionData} {
		errs = append(errs, need(resources.Volume.NeedID(r, name)))
	}
	// With these the API answers, so the node can be mended or upgraded again.
	errs = append(errs, need(resources.Identity.Need(r)), need(resources.Addresses.Need(r)))
	if before.Configured {
		errs = append(errs, need(resources.Config.Need(r)))
	}
	for _, name := range vital {
		if status, _ := resources.Service.GetID(r, name); slices.Contains(before.Services, name) && !status.Healthy {
			errs = append(errs, wait.For("%s to become healthy", name))
		}
	}
	if before.NodeReady {
		errs = append(errs, need(node.Registered.Need(r)))
	}
	return errs
}

func need[T any](_ T, err error) error { return err }
