package service

import (
	"testing"

	"github.com/keelson-os/keelson/internal/machined/resources"
)

func TestOptionalServiceHoldsNothingUp(t *testing.T) {
	n := boot(t, t.TempDir())
	spec := n.spec("bad-flag")
	spec.Optional = true
	n.set(spec)
	n.await("the service to keep exiting", func() bool {
		if waits := n.graph.Waiting(); len(waits) > 0 {
			t.Fatalf("the node waits for %v", waits)
		}
		status, _ := resources.Service.GetID(n.graph, demo)
		return status.Exits >= faultExits
	})
}
