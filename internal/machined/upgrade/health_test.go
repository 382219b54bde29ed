package upgrade

import (
	"context"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func TestNodeThatWasNotReadyMustKeepWhatWorked(t *testing.T) {
	g := serve(t, newFolder(t), one, &document.Config{}, true).graph
	for _, c := range []struct {
		before Health
		want   []string
	}{
		{healthOf(g), nil},
		{Health{Services: []string{resources.Etcd}}, []string{"etcd to become healthy"}},
		{Health{NodeReady: true}, []string{"the Node to become Ready"}},
		{strictest, []string{"the kubelet"}},
	} {
		if got := lacks(g, c.before); !slices.Equal(got, c.want) {
			t.Errorf("after %+v the node lacks %q, want %q", c.before, got, c.want)
		}
	}
}

func TestVoterNeedsEtcdEvenIfItWasDown(t *testing.T) {
	for _, c := range []struct {
		seat *etcd.Seat
		want []string
	}{
		{nil, nil},
		{&etcd.Seat{ID: 1}, nil},
		{&etcd.Seat{ID: 1, Voted: true}, []string{resources.Etcd}},
	} {
		g, _ := graphtest.Run(t, graph.Controller{
			Name:    "seat",
			Outputs: graph.Kinds{etcd.OwnSeat},
			Reconcile: func(_ context.Context, tx *graph.Tx) error {
				etcd.OwnSeat.Set(tx, c.seat)
				return nil
			},
		})
		graphtest.Await(t, g, "the seat", func() bool {
			_, read := etcd.OwnSeat.Get(g)
			return read
		})
		if got := healthOf(g).Services; !slices.Equal(got, c.want) {
			t.Errorf("with the seat %+v the trial needs %q, want %q", c.seat, got, c.want)
		}
	}
}
