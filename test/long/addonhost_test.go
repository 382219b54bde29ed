package long

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

func TestAddonProcess(t *testing.T) {
	c := harness.Create(t, harness.Options{ControlPlanes: 2, Workers: 1})
	c.LoadDemo()
	c.RunPods(harness.HostPod(hostPod, "w1"))

	c.Run(t, "SaysWhetherPoliciesAreEnforced", func(_ *testing.T, c *harness.Cluster) {
		want := c.Exec(hostPod, nodeNft+` -c 'add table inet t; add chain inet t c; add rule inet t c queue' >/dev/null 2>&1 ||
			echo 'NetworkPolicies are not enforced: the kernel lacks nft_queue.'`)
		c.Eventually("the notice", func() error {
			status := c.Status("w1")
			got := slices.DeleteFunc(status.Notices, func(n string) bool { return !strings.Contains(n, "NetworkPolicies") })
			if strings.Join(got, "\n") != want || !status.Ready {
				return fmt.Errorf("ready is %v, with the notices %q; want %q", status.Ready, got, want)
			}
			return nil
		})
	})
	c.Run(t, "WorkersOnlyRead", func(t *testing.T, c *harness.Cluster) {
		waitNodeMay(c, "yes", "list", "networkpolicies")
		for _, action := range [][]string{
			{"delete", "networkpolicies"}, {"create", "persistentvolumes"}, {"patch", "services"},
			{"patch", "services", "--subresource=status"}, {"list", "secrets"},
		} {
			if got := nodeMay(c, action...); got != "no" {
				t.Errorf("may a worker %v? %s", action, got)
			}
		}
	})
	c.Run(t, "AnotherTakesOver", func(_ *testing.T, c *harness.Cluster) {
		holder := func() string {
			out, _ := c.TryKubectl("get", "lease", "-n", "kube-system", "keelson-addons", "-o", "jsonpath={.spec.holderIdentity}")
			return out
		}
		first := holder()
		c.Must(harness.Match(`^cp[12]$`, first))
		// Only the leader goes, as its node has to stay for etcd's quorum.
		c.RunPods(harness.HostPod("leader", first))
		pid := c.PIDs(first)[resources.Addons]
		c.Exec("leader", fmt.Sprintf(`grep -q addons /proc/%[1]d/cmdline; kill -STOP %[1]d`, pid))
		c.Eventually("another holder", func() error { return harness.Match(`^cp[^`+first[2:]+`]$`, holder()) })
		c.Exec("leader", fmt.Sprintf(`kill -CONT %d`, pid))
	})
	c.Run(t, "AllOff", func(_ *testing.T, c *harness.Cluster) {
		switchAddons(c, new(false))
		for _, node := range []string{"cp1", "cp2", "w1"} {
			c.WaitService(node, resources.Addons, "to go", func(s resources.Status) bool { return s.Started.IsZero() && s.Exits == 0 && s.LastExit == "" })
			c.Must(harness.Match(`^$`, c.Notices(node)))
		}
		waitNodeMay(c, "no", "list", "networkpolicies")
	})
	c.Run(t, "OnAgain", func(_ *testing.T, c *harness.Cluster) {
		switchAddons(c, nil)
		c.WaitService("w1", resources.Addons, "to run", func(s resources.Status) bool { return s.Healthy })
		waitNodeMay(c, "yes", "list", "networkpolicies")
	})
}

func switchAddons(c *harness.Cluster, enabled *bool) {
	c.Edit(func(file *config.Cluster) {
		file.Addons.NetworkPolicy.Enabled, file.Addons.Storage.Enabled, file.Addons.LoadBalancer.Enabled = enabled, enabled, enabled
	})
	c.Apply()
}

// nodeMay returns yes or no. kubectl fails to say no.
func nodeMay(c *harness.Cluster, action ...string) string {
	out, _ := c.TryKubectl(append([]string{"auth", "can-i", "--all-namespaces", "--as", "system:node:w1", "--as-group", "system:nodes"}, action...)...)
	answer, _, _ := strings.Cut(strings.TrimSpace(out), " ")
	return answer
}

func waitNodeMay(c *harness.Cluster, want string, action ...string) {
	c.Eventually(fmt.Sprint("the answer to whether a worker may ", action), func() error { return harness.Match("^"+want+"$", nodeMay(c, action...)) })
}
