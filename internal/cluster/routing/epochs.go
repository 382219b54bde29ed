package routing

import (
	"github.com/keelson-os/keelson/internal/cluster/directory"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

// epochs holds the cluster that each server last said it was in. A server that
// falls silent keeps its entry, as its services outlive its machined.
type epochs map[string]resources.ClusterIdentity

func (e epochs) with(survey map[string]directory.Sighting) epochs {
	next := epochs{}
	for name, seen := range survey {
		if next[name] = e[name]; seen.Cluster.ID != "" {
			next[name] = seen.Cluster
		}
	}
	return next
}

// admits keeps a restored cluster from a server that has not said that it knows. Old
// members that return together have a quorum of their own for a moment, and look healthy.
func (e epochs) admits(server string, ours resources.ClusterIdentity) bool {
	return ours.Epoch <= 1 || e[server] == ours
}
