package join

import (
	"path/filepath"

	"github.com/keelson-os/keelson/internal/cluster/etcd"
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
	Admitted uint64 `json:"admitted,omitempty"`
	// Highest is the highest that it ever took, and so that of the node's record.
	Highest uint64             `json:"highest,omitempty"`
	Refusal *resources.Refusal `json:"refusal,omitempty"`
	Seat    *etcd.Seat         `json:"seat,omitempty"`
	Former  *Data              `json:"former,omitempty"`
	// Seeded is the last epoch whose first member was restored here.
	Seeded uint64 `json:"seeded,omitempty"`
}

// Recorded is the generation of the settings in the node's record. It is above the
// node's own after a rollback, and when the node lost its config and was claimed anew.
var Recorded = graph.Kind[uint64]{Name: "recordedgenerations"}

func stateFile(dir string) statefile.File[state] {
	return statefile.File[state]{Path: filepath.Join(dir, "cluster.json"), Version: 1}
}

func (s state) publish(tx *graph.Tx) {
	if s.Refusal != nil {
		resources.Refused.Set(tx, *s.Refusal)
	} else {
		resources.Refused.Delete(tx)
	}
	if s.Cluster.ID != "" {
		resources.Cluster.Set(tx, s.Cluster)
	}
	if s.Former != nil {
		Former.Set(tx, *s.Former)
	}
	Recorded.Set(tx, s.Highest)
	etcd.OwnSeat.Set(tx, s.Seat)
}
