package long

import (
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

const hostPod = "host"

// twoNodes makes a control plane and a worker, with a server on each and a privileged pod on the worker.
func twoNodes(t *testing.T, qemu bool, flags ...string) *harness.Cluster {
	t.Helper()
	c := harness.Create(t, harness.Options{QEMU: qemu, ControlPlanes: 1, Workers: 1, Flags: flags})
	c.CheckNodes("cp1", "w1")
	c.LoadDemo()
	c.ServeOn("cp1", "w1")
	c.RunPods(harness.HostPod(hostPod, "w1"))
	return c
}

// checkCarriedBy checks that pods reach each other across nodes, and that the worker sends it through the device.
func checkCarriedBy(t *testing.T, c *harness.Cluster, device string) {
	t.Helper()
	c.CheckCrossNode("cp1", "w1")
	remote := c.WaitPod(harness.WebPod("cp1")).Status.PodIP
	c.WaitExec(hostPod, "ip route get "+remote, ` dev `+regexp.QuoteMeta(device)+` `)

	received := func() int {
		count, err := strconv.Atoi(c.Exec(hostPod, "awk '$1 == \""+device+":\" { print $2 }' /proc/net/dev"))
		c.Must(err)
		return count
	}
	before := received()
	c.WaitGreeting(harness.WebPod("w1"), remote, harness.DemoPort)
	if after := received(); after < before+len(harness.Greeting) {
		t.Errorf("%s received %d bytes while the greeting crossed", device, after-before)
	}
}

func TestQEMUCrossNode(t *testing.T) {
	c := twoNodes(t, true, "--cni", "vxlan")
	c.Run(t, "VXLAN", func(t *testing.T, c *harness.Cluster) { checkCarriedBy(t, c, "flannel.1") })
	c.Run(t, "WireGuard", func(t *testing.T, c *harness.Cluster) {
		c.Edit(func(file *config.Cluster) { file.Network.CNI = config.CNIWireGuard })
		c.Apply()
		checkCarriedBy(t, c, "flannel-wg")
		// Traffic on a device that stayed would cross in the clear.
		c.WaitExec(hostPod, `! grep -F flannel.1: /proc/net/dev`, "")
	})
}

func TestHostGateway(t *testing.T) {
	checkCarriedBy(t, twoNodes(t, false, "--cni", "host-gw"), "eth0")
}

func TestIPFamilies(t *testing.T) {
	for family, bits := range map[string][]int{"ipv6": {128}, "dual": {32, 128}} {
		t.Run(family, func(t *testing.T) {
			c := twoNodes(t, false, "--ip-family", family)
			c.CheckCrossNode("cp1", "w1")
			checkFamilies(t, "Node w1", harness.InternalIPs(c.Node("w1")), bits)

			var podIPs []string
			for _, ip := range c.WaitPod(harness.WebPod("cp1")).Status.PodIPs {
				podIPs = append(podIPs, ip.IP)
				c.WaitGreeting(harness.WebPod("w1"), ip.IP, harness.DemoPort)
			}
			checkFamilies(t, "the pod", podIPs, bits)

			serviceIPs := regexp.MustCompile(`\S+`).FindAllString(c.Kubectl("get", "service", harness.WebPod("cp1"), "-o", "jsonpath={.spec.clusterIPs[*]}"), -1)
			checkFamilies(t, "the Service", serviceIPs, bits)
			for _, ip := range serviceIPs {
				c.WaitGreeting(harness.WebPod("w1"), ip, 80)
			}
		})
	}
}

func checkFamilies(t *testing.T, what string, ips []string, bits []int) {
	t.Helper()
	if !slices.EqualFunc(ips, bits, func(ip string, want int) bool {
		address, err := netip.ParseAddr(ip)
		return err == nil && address.BitLen() == want
	}) {
		t.Errorf("%s has the addresses %v; want ones of %v bits", what, ips, bits)
	}
}

func TestNoPodNetwork(t *testing.T) {
	// The nodes are ready, though Kubernetes waits for the user's own network.
	c := harness.Create(t, harness.Options{ControlPlanes: 1, Workers: 1, Flags: []string{"--cni", "none"}})
	for _, node := range []string{"cp1", "w1"} {
		if services := slices.Collect(maps.Keys(c.PIDs(node))); slices.Contains(services, resources.Flannel) {
			t.Errorf("%s runs flannel", node)
		}
		for key := range c.Node(node).Annotations {
			if harness.Match(`flannel`, key) == nil {
				t.Errorf("%s has the annotation %s", node, key)
			}
		}
	}
	c.Must(harness.Match(`(?i)cni`, harness.ReadyCondition(c.Node("w1")).Message))

	// A network's own agents run like this pod.
	c.LoadDemo()
	c.RunPods(harness.HostPod(hostPod, "w1"))
	c.Exec(hostPod, "touch "+harness.HostRoot+"/var/lib/keelson/etc-cni/net.d/writable")
}
