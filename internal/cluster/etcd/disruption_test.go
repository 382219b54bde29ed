package etcd

import (
	"context"
	"errors"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

func TestOnlyAWriteWithoutAnAnswerIsInterrupted(t *testing.T) {
	for cause, want := range map[error]bool{
		status.Error(codes.Unavailable, "error reading from server: connection reset by peer"): true,
		rpctypes.ErrLeaderChanged:    true,
		rpctypes.ErrNoSpace:          false,
		rpctypes.ErrPermissionDenied: false,
		context.DeadlineExceeded:     false,
	} {
		err := WriteFailure(cause)
		if errors.Is(err, ErrInterrupted) != want || want && !errors.Is(err, ErrNoQuorum) {
			t.Errorf("%v becomes %q; want it interrupted: %v", cause, err, want)
		}
	}
}

// The member's controller takes a done that is not nil for its turn to restart etcd.
func TestASilentMemberGetsATurnOnlyIfItCannotVote(t *testing.T) {
	source, write := graphtest.Source(resources.Service)
	source.Outputs = append(source.Outputs, OwnSeat, resources.Credentials)
	g, _ := graphtest.Run(t, source)
	d := NewDisruptions(g, NewClients(g, nil))
	for _, c := range []struct {
		process resources.Status
		turn    bool
	}{
		{resources.Status{}, true},
		{resources.Status{PID: 2}, true},
		{resources.Status{PID: 2, Healthy: true}, false},
	} {
		write(func(tx *graph.Tx) {
			OwnSeat.Set(tx, &Seat{Voted: true})
			resources.Service.SetID(tx, resources.Etcd, c.process)
		})
		if done, err := d.Stop(t.Context(), "cp1", "a test", true); (done != nil) != c.turn || (err == nil) != c.turn {
			t.Errorf("%+v: has a turn: %v, with the error %v", c.process, done != nil, err)
		}
	}
}
