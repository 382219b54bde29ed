package long

import (
	"testing"

	"github.com/keelson-os/keelson/test/harness"
)

func TestTunnelDisabled(t *testing.T) {
	c := harness.Create(t, harness.Options{ControlPlanes: 1, Workers: 1, Flags: []string{"--tunnel", "disabled"}})
	if egress := harness.Get[struct{}](c, "cp1", "egresses"); len(egress) > 0 {
		t.Errorf("the tunnel's socket is open")
	}
	// Every session then has to go straight to the worker's kubelet.
	c.Kubectl("cordon", "cp1")
	c.LoadDemo()
	c.CheckWorkload()
}
