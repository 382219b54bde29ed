package etcd

import (
	"context"
	"log/slog"
)

// StepAside is Stop for a member that runs on, but may be cut off for a moment.
// A leader first hands over, which spares the others an election.
func (d *Disruptions) StepAside(ctx context.Context, self, reason string) (done func(), err error) {
	if done, err = d.Stop(ctx, self, reason, true); err != nil {
		return nil, err
	}
	if local, _ := Local.Get(d.graph); !local.Leader {
		return done, nil
	}
	members, err := d.clients.Observe(ctx)
	if successor, ok := members.Successor(self); ok {
		err = d.clients.handOver(ctx, self, successor)
	}
	if err != nil {
		slog.Warn("could not hand over leadership", "node", self, "error", err)
	}
	return done, nil
}
