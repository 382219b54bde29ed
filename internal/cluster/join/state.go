package join

import (
	"path/filepath"

	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/statefile"
)

// state is what the node remembers of its cluster, so that it can start without asking anyone.
type state struct {
	// TrustID is that of the config under which the rest came about.
	TrustID string                    `json:"trustID"`
	Cluster resources.ClusterIdentity `json:"cluster,omitzero"`
	// Admitted is the generation of the settings that the cluster last took.
	Admitted uint64             `json:"admitted,omitempty"`
	Refusal  *resources.Refusal `json:"refusal,omitempty"`
	Seat     *etcd.Seat         `json:"seat,omitempty"`
}

var stored = statefile.File[state]{Path: filepath.Join(layout.StateDir, "cluster.json"), Version: 1}

func (s state) publish(tx *graph.Tx) {
	if s.Refusal != nil {
		resources.Refused.Set(tx, *s.Refusal)
	} else {
		resources.Refused.Delete(tx)
	}
	if s.Cluster.ID != "" {
		resources.Cluster.Set(tx, s.Cluster)
	}
	etcd.OwnSeat.Set(tx, s.Seat)
}
