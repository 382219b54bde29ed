package long

import (
	"strings"
	"testing"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

func TestTunnelDisabled(t *testing.T) {
	c := harness.Create(t, harness.Options{ControlPlanes: 1, Workers: 1, Flags: []string{"--tunnel", "disabled"}})
	args := harness.Get[resources.Spec](c, "cp1", "servicespecs")[resources.APIServer].Args
	if len(args) == 0 || strings.Contains(strings.Join(args, " "), "--egress-selector") {
		t.Errorf("the apiserver has the flags %v; want no egress selector", args)
	}
	// Every session then has to go straight to the worker's kubelet.
	c.Kubectl("cordon", "cp1")
	c.LoadDemo()
	c.CheckWorkload()
}

func TestTunnelEtcd(t *testing.T) {
	c := harness.Create(t, harness.Options{Etcd: 1, ControlPlanes: 1, Blank: true})
	c.EditNode("cp1", func(n *config.Node) { n.Roles = config.Roles{config.RoleControlPlane, config.RoleWorker} })
	c.Edit(func(file *config.Cluster) { file.Network.TunnelEtcd = true })
	c.Apply()
	c.LoadDemo()
	c.RunPods(harness.HostPod(hostPod, "cp1"))

	const connections = "netstat -tn | grep ESTABLISHED"
	direct := c.Machine("etcd1").Address + ":2379 "
	if open := c.Exec(hostPod, connections); strings.Contains(open, direct) {
		t.Errorf("cp1 dials etcd directly:\n%s", open)
	}

	// The same look finds the connection once etcd is not tunnelled.
	c.Edit(func(file *config.Cluster) { file.Network.TunnelEtcd = false })
	c.Apply()
	c.WaitExec(hostPod, connections, direct)
}
