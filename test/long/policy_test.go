package long

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

// nodeNft is the node's own nft, as a HostPod runs it.
const nodeNft = "chroot " + harness.HostRoot + " /usr/sbin/nft"

// webPolicy lets only friend reach web, and web reach only friend. It also selects the pod on the host's network.
const webPolicy = `apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: web}
spec:
  podSelector:
    matchExpressions: [{key: app, operator: In, values: [web, ` + hostPod + `]}]
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{podSelector: {matchLabels: {app: friend}}}]
      ports: [{port: http}]
  egress:
    - to: [{podSelector: {matchLabels: {app: friend}}}]
`

func TestQEMUNetworkPolicy(t *testing.T) {
	c := harness.Create(t, harness.Options{QEMU: true, ControlPlanes: 1})
	// The one emulated CPU has none to spare for it.
	c.Edit(func(file *config.Cluster) { file.Addons.MetricsServer.Enabled = new(false) })
	c.Apply()
	c.LoadDemo()
	web := harness.DemoPod("web", "cp1")
	web.Spec.Containers[0].Ports = []corev1.ContainerPort{{Name: "http", ContainerPort: harness.DemoPort}}
	web.Spec.Containers[0].ReadinessProbe = &corev1.Probe{
		ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromString("http")}}, TimeoutSeconds: 10,
	}
	c.Expose("web", harness.DemoPort, harness.DemoPort)
	c.RunPods(web, harness.DemoPod("friend", "cp1"), harness.DemoPod("stranger", "cp1"), harness.HostPod(hostPod, "cp1"))
	waitPolicy(c, false)
	c.Kubectl("apply", "-f", c.WriteFile("policy.yaml", []byte(webPolicy)))

	c.Run(t, "BlocksAndAllows", func(t *testing.T, c *harness.Cluster) {
		waitPolicy(c, true)
		process := c.PIDs("cp1")[resources.Addons]
		// An address that is no pod's takes another path through the library.
		c.WaitExec("web", tryToReach(localGateway.String()), "^blocked$")
		if now := c.PIDs("cp1")[resources.Addons]; now != process {
			t.Errorf("addons was process %d and now is %d", process, now)
		}
		if rules := c.Exec(hostPod, nodeNft+" list table inet keelson-policy"); strings.Contains(rules, c.Machine("cp1").Address) {
			t.Errorf("the node's own traffic is queued:\n%s", rules)
		}
	})
	c.Run(t, "RestartLetsNothingThrough", policyOverRestart)
	c.Run(t, "NewAddressOverAReboot", func(_ *testing.T, c *harness.Cluster) {
		moved := c.SpareAddress("cp1", 0)
		c.Exec(hostPod, "sync")
		c.Cut("cp1")
		c.Osctl("cluster", "power", "cp1", "on", "--address", moved.String())
		c.EditNode("cp1", func(n *config.Node) { n.Address = moved.String() })
		waitPolicyAt(c, moved)
	})
	c.Run(t, "NewAddressWhileRunning", func(_ *testing.T, c *harness.Cluster) {
		second := c.SpareAddress("cp1", 1)
		card := config.LinkMatch{MAC: provision.Machine{ID: 1}.MAC().String()}
		c.EditNode("cp1", func(n *config.Node) {
			n.Links = config.Links{"lan": {Match: card, DHCP4: new(true), Addresses: onSubnet(second)}}
		})
		c.Edit(func(file *config.Cluster) { file.Network.NodeSubnets = []netip.Prefix{netip.PrefixFrom(second, 32)} })
		c.Apply()
		waitPolicyAt(c, second)
	})
	c.Run(t, "Off", func(_ *testing.T, c *harness.Cluster) {
		c.Edit(func(file *config.Cluster) { file.Addons.NetworkPolicy.Enabled = new(false) })
		c.Apply()
		waitPolicy(c, false)
		c.WaitExec(hostPod, "tables=$("+nodeNft+` list tables); ! echo "$tables" | grep keelson-policy`, "")
	})
}

// tryToReach is a script that prints open or blocked, or else refused, for a packet that arrived at a closed port.
func tryToReach(host string) string {
	return fmt.Sprintf(`case $(timeout 8 wget -qO- http://%s:%d/ 2>&1) in *'%s'*) echo open;; *refused*) echo refused;; *) echo blocked;; esac`,
		host, harness.DemoPort, harness.Greeting)
}

// waitPolicy waits until every path is, in one round, as webPolicy says or as without it.
func waitPolicy(c *harness.Cluster, enforced bool) {
	denied := "open"
	if enforced {
		denied = "blocked"
	}
	service := c.Kubectl("get", "service", "web", "-o", "jsonpath={.spec.clusterIP}")
	c.Eventually("forbidden paths to be "+denied, func() error {
		// A reboot gives the pods other addresses. Web is ready only if the kubelet's probes arrive.
		at := map[string]string{"the Service": service}
		for _, pod := range []string{"web", "friend", "stranger"} {
			at[pod] = c.WaitPod(pod).Status.PodIP
		}
		for _, path := range []struct{ from, to, want string }{
			{"friend", "web", "open"}, {"stranger", "web", denied},
			{"stranger", "the Service", denied}, {"friend", "the Service", "open"},
			{"web", "stranger", denied}, {"web", "friend", "open"},
			{"friend", "stranger", "open"}, {"stranger", "friend", "open"},
		} {
			if got, err := c.TryExec(path.from, tryToReach(at[path.to])); err != nil || got != path.want {
				return fmt.Errorf("from %s to %s is %q (%w); want %s", path.from, path.to, got, err, path.want)
			}
		}
		if notices := c.Notices("cp1"); strings.Contains(notices, "NetworkPolicies") {
			return fmt.Errorf("status says: %s", notices)
		}
		return nil
	})
}

func waitPolicyAt(c *harness.Cluster, address netip.Addr) {
	c.WaitReady()
	c.WaitNode("cp1", "to have the address "+address.String(), func(node *corev1.Node) error {
		if ips := harness.InternalIPs(node); !slices.Equal(ips, []string{address.String()}) {
			return fmt.Errorf("it has %v", ips)
		}
		return nil
	})
	waitPolicy(c, true)
}

// policyOverRestart has the stranger call all the while. TCP repeats each call for as long as it lasts.
func policyOverRestart(t *testing.T, c *harness.Cluster) {
	call := tryToReach(c.WaitPod("web").Status.PodIP)
	c.Exec("stranger", fmt.Sprintf(`(set +e; while ! test -e /dev/shm/stop; do (%s) & sleep 1; done) >/dev/shm/calls 2>/dev/null </dev/null &`, call))
	old := c.PIDs("cp1")[resources.Addons]
	c.Osctl("restart", resources.Addons, "-n", "cp1")
	c.WaitService("cp1", resources.Addons, "to restart", func(s resources.Status) bool { return s.PID != old && s.Healthy })
	waitPolicy(c, true)
	if calls := c.Exec("stranger", "touch /dev/shm/stop; sort -u /dev/shm/calls"); calls != "blocked" {
		t.Errorf("the stranger's calls were: %s", calls)
	}
}
