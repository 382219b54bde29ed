package join

import (
	"log/slog"
	"path/filepath"

	"github.com/keelson-os/keelson/internal/cluster/directory"
	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/statefile"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// Data is a member's folder, and the cluster whose data it holds.
type Data struct {
	Cluster resources.ClusterIdentity `json:"cluster"`
	Seat    etcd.Seat                 `json:"seat"`
}

// Former is the last member that voted on this node and has since stepped down. Its data stays.
var Former = graph.Kind[Data]{Name: "formeretcdseats"}

// seeded is written once a restored member's folder is whole.
var seeded = statefile.File[Data]{Path: filepath.Join(layout.EtcdDir, "seeded.json"), Version: 1}

// Plant hands the node a member that was restored for it.
func Plant(d Data) error { return seeded.Save(d) }

// Planted reports whether Plant was called for the cluster.
func Planted(cluster resources.ClusterIdentity) bool {
	d, err := seeded.Load()
	return err == nil && d.Cluster == cluster
}

// leaveSeat returns the state without its seat. Nothing is deleted.
func (s state) leaveSeat() state {
	if s.Seat != nil && (s.Seat.Voted || s.Seat.Restored) {
		s.Former = &Data{Cluster: s.Cluster, Seat: *s.Seat}
	}
	s.Seat = nil
	return s
}

// follow returns the state once the node has heard of a cluster. Only a higher epoch changes anything.
func (s state) follow(heard resources.ClusterIdentity) state {
	if heard.ID == "" || heard.Epoch <= s.Cluster.Epoch {
		return s
	}
	s = s.leaveSeat()
	s.Cluster, s.Admitted, s.Refusal = heard, 0, nil
	return s
}

// followRestore returns the state at the highest epoch that the trust document or a server of the cluster tells of.
func (j *joiner) followRestore(tx *graph.Tx, cfg *document.Config) state {
	next := j.state.follow(resources.ClusterIdentity{ID: cfg.Trust.ClusterID, Epoch: cfg.Trust.Epoch})
	survey, _ := directory.Survey.Get(tx)
	for _, seen := range survey {
		if seen.Cluster.ID == next.Cluster.ID {
			next = next.follow(seen.Cluster)
		}
	}
	if next.Cluster != j.state.Cluster {
		slog.Info("the cluster was restored", "epoch", next.Cluster.Epoch)
	}
	return next
}

// takeSeed gives the node the member that was restored for it, once.
func (s state) takeSeed() (state, error) {
	if s.Seat != nil || s.Seeded == s.Cluster.Epoch {
		return s, nil
	}
	d, err := seeded.Load()
	if err == nil && d.Cluster == s.Cluster {
		s.Seat, s.Seeded = &d.Seat, d.Cluster.Epoch
	}
	return s, err
}
