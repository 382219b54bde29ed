package long

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

// vipDeadline is how soon the virtual IP has to serve again.
const vipDeadline = 10 * time.Second

var vipCandidates = []string{"cp1", "cp2", "cp3"}

func TestVirtualIP(t *testing.T) {
	c := harness.Create(t, harness.Options{ControlPlanes: 3, Workers: 1})
	c.LoadDemo("-n", "w1")
	c.RunPods(harness.HostPod(hostPod, "w1"))
	vip := c.SpareAddress("cp1", 0)
	c.Edit(func(file *config.Cluster) { file.Network.VIP = vip })
	c.Apply()

	c.Run(t, "Serves", func(t *testing.T, c *harness.Cluster) {
		holder := waitVIP(c, vip, vipCandidates)
		c.Must(harness.Match(holder+": holds the virtual IP "+vip.String(), c.Osctl("status")))
		if own := harness.Get[resources.AddressSet](c, holder, "addresses")["node"].All; len(own) == 0 || slices.Contains(own, vip) {
			t.Errorf("%s takes %v for its own addresses", holder, own)
		}
		checkWorkerFollows(c, vip, holder)
	})
	c.Run(t, "PowerCut", func(t *testing.T, c *harness.Cluster) {
		old := checkVIPMoves(t, c, vip, func(holder string) { c.Cut(holder) })
		c.PowerOn(old)
		c.WaitReady()
	})
	c.Run(t, "Shutdown", func(t *testing.T, c *harness.Cluster) {
		old := checkVIPMoves(t, c, vip, func(holder string) { c.Osctl("shutdown", "-n", holder, "--no-wait") })
		c.WaitOff(old)
		c.PowerOn(old)
		c.WaitReady()
	})
	// Last of the moves: for some seconds after a partition heals, nodes count as ready
	// while their connections still back off, and a shutdown is refused for quorum's sake.
	c.Run(t, "Partition", func(t *testing.T, c *harness.Cluster) {
		old := checkVIPMoves(t, c, vip, func(holder string) { c.Osctl("cluster", "partition", holder) })
		// The host reaches both sides, and this fails while two nodes hold the address.
		holder := waitVIP(c, vip, vipCandidates)
		c.Osctl("cluster", "heal")
		c.WaitReady()
		if now := waitVIP(c, vip, vipCandidates); holder == old || now != holder {
			t.Errorf("the holders were %s, %s and %s; want one move", old, holder, now)
		}
	})
	c.Run(t, "Removed", func(t *testing.T, c *harness.Cluster) {
		c.Edit(func(file *config.Cluster) { file.Network.VIP = netip.Addr{} })
		c.Apply()
		if err := askAPIServer(c, vip); err == nil {
			t.Errorf("%s still answers", vip)
		}
	})
}

// askAPIServer also checks that the apiserver's certificate names the address.
func askAPIServer(c *harness.Cluster, address netip.Addr) error {
	ctx, cancel := context.WithTimeout(c.Context(), time.Second)
	defer cancel()
	return c.Anonymous(net.JoinHostPort(address.String(), "6443")).Get(ctx, "/readyz", nil)
}

// waitVIP waits until just one of the nodes holds the address, and it serves.
func waitVIP(c *harness.Cluster, vip netip.Addr, nodes []string) string {
	var holders []string
	c.Eventually("one holder of the virtual IP", func() error {
		holders = nil
		for _, node := range nodes {
			status, err := harness.TryGet[resources.VIPStatus](c, node, "vips")
			if err != nil {
				return err
			}
			if status["node"].Link != "" {
				holders = append(holders, node)
			}
		}
		if len(holders) != 1 {
			return fmt.Errorf("it is held by %v", holders)
		}
		return askAPIServer(c, vip)
	})
	return holders[0]
}

// checkVIPMoves strikes the holder, and returns its name.
func checkVIPMoves(t *testing.T, c *harness.Cluster, vip netip.Addr, strike func(holder string)) string {
	old := waitVIP(c, vip, vipCandidates)
	strike(old)
	struck := time.Now()
	next := waitVIP(c, vip, slices.DeleteFunc(slices.Clone(vipCandidates), func(node string) bool { return node == old }))
	took := time.Since(struck).Round(100 * time.Millisecond)
	if t.Logf("the virtual IP went from %s to %s in %s", old, next, took); took > vipDeadline {
		t.Errorf("that is more than %s", vipDeadline)
	}
	checkWorkerFollows(c, vip, next)
	return old
}

// checkWorkerFollows compares what w1 knows of the two addresses, before it dials
// the virtual one. Only the first time does it have to ask for that.
func checkWorkerFollows(c *harness.Cluster, vip netip.Addr, holder string) {
	const script = `mac() { awk -v ip="$1" '$1 == ip { print $4 }' /proc/net/arp; }
before=$(mac %[1]s)
nc -w 3 %[1]s 6443 </dev/null
echo "${before:-$(mac %[1]s)} $(mac %[2]s)"`
	var out string
	// A session needs an apiserver, and the host's balancer may still be leaving the old one.
	c.Eventually("w1 to reach the virtual IP", func() (err error) {
		out, err = c.TryExec(hostPod, fmt.Sprintf(script, vip, c.Machine(holder).Address))
		return err
	})
	var virtual, own string
	if _, err := fmt.Sscan(out, &virtual, &own); err != nil || virtual != own {
		c.Must(errors.Join(err, fmt.Errorf("w1 had the virtual IP at %s, and %s is at %s", virtual, holder, own)))
	}
}
