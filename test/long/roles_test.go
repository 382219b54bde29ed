package long

import (
	"testing"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

func TestWorkerGainsAndLosesAllRoles(t *testing.T) {
	c := harness.Create(t, harness.Options{ControlPlanes: 1, Workers: 1})
	c.LoadDemo()
	c.RunPods(harness.HostPod(hostPod, "w1"))
	const listKeys = "ls " + harness.HostRoot + "/run/keelson/pki | xargs"

	c.EditNode("w1", func(n *config.Node) { n.Roles = config.AllRoles() })
	c.Apply()
	c.WaitVoters("cp1", "w1")
	if !c.Services("w1")[resources.APIServer].Healthy {
		t.Error("w1 runs no healthy apiserver")
	}
	c.WaitExec(hostPod, listKeys, "control-plane")

	c.EditNode("w1", func(n *config.Node) { n.Roles = config.Roles{config.RoleWorker} })
	c.Apply()
	c.WaitVoters("cp1")
	if pids := c.PIDs("w1"); pids[resources.APIServer] != 0 || pids[resources.Etcd] != 0 {
		t.Errorf("w1 still runs %v", pids)
	}
	c.WaitExec(hostPod, listKeys, `^kubelet\s*$`)
}
