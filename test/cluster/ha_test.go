package cluster

import (
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/test/harness"
)

var (
	controlPlanes = []string{"cp1", "cp2", "cp3"}
	workers       = []string{"w1", "w2"}
	fiveNodes     = slices.Concat(controlPlanes, workers)
)

// It has the machine to itself. Beside other clusters its apiservers take turns to answer
// late, and the balancers rightly reset the connections to those.
func TestHighAvailability(t *testing.T) {
	c := harness.Create(t, harness.Options{ControlPlanes: 3, Workers: 2})

	c.Run(t, "FiveReadyNodes", func(_ *testing.T, c *harness.Cluster) {
		c.CheckNodes(fiveNodes...)
		c.CheckJoinedAsLearners(controlPlanes...)
	})
	c.Run(t, "PodsReachEachOther", func(_ *testing.T, c *harness.Cluster) {
		c.LoadDemo()
		c.ServeOn("cp1", "w1", "w2")
		c.CheckCrossNode("cp1", "w1", "w2")
	})
	c.Run(t, "NodeNamesResolve", nodeNamesResolve)
	c.Run(t, "HealthChecks", healthChecks)
	c.Run(t, "LoseEachControlPlane", loseEachControlPlane)
	c.Run(t, "AllLosePower", allLosePower)
	c.Run(t, "WipedControlPlaneReturns", wipedControlPlaneReturns)
}

func nodeNamesResolve(_ *testing.T, c *harness.Cluster) {
	for _, node := range fiveNodes {
		// ping uses the pod's resolver as programs do, and prints the address before it sends.
		c.WaitExec(harness.WebPod("w1"), "ping -c1 -W1 "+node+" 2>&1 || true", regexp.QuoteMeta("("+c.Machine(node).Address+")"))
	}
}

func healthChecks(_ *testing.T, c *harness.Cluster) {
	waitServing(c, controlPlanes)
	for _, node := range controlPlanes {
		spec := harness.Get[resources.Spec](c, node, "servicespecs")[resources.APIServer]
		c.Must(harness.Match(`/readyz`, spec.Ready))
		c.Must(harness.Match(`/livez`, spec.Live))
	}
}

func loseEachControlPlane(t *testing.T, c *harness.Cluster) {
	stayedReady := c.WatchReady(workers...)
	writer := c.StartWriter("during-faults")
	writer.WaitProgress()
	for _, victim := range controlPlanes {
		t.Logf("cutting %s", victim)
		c.Cut(victim)
		waitCarriesOn(c, writer, victim)
		c.PowerOn(victim)
		waitWhole(c, writer)
	}
	for _, victim := range controlPlanes {
		t.Logf("partitioning %s", victim)
		c.Osctl("cluster", "partition", victim)
		waitCarriesOn(c, writer, victim)
		waitUnready(c, victim)
		c.Osctl("cluster", "heal")
		waitWhole(c, writer)
	}
	writer.Verify()
	stayedReady()
	c.CheckCrossNode(workers...)
}

// waitCarriesOn holds a fault until everything has been seen to work without the victim.
func waitCarriesOn(c *harness.Cluster, writer *harness.Writer, victim string) {
	since := time.Now()
	writer.WaitProgress()
	waitServing(c, slices.DeleteFunc(slices.Clone(controlPlanes), func(node string) bool { return node == victim }))
	for _, worker := range workers {
		waitHeartbeat(c, worker, since)
	}
}

func waitWhole(c *harness.Cluster, writer *harness.Writer) {
	c.WaitVoters(controlPlanes...)
	waitServing(c, controlPlanes)
	writer.WaitProgress()
}

// waitUnready waits until the apiserver of a node that has lost quorum fails
// /readyz, and the node reports so. The host reaches both sides of a partition.
func waitUnready(c *harness.Cluster, node string) {
	api := c.Anonymous(net.JoinHostPort(c.Machine(node).Address, "6443"))
	c.Eventually("/readyz to fail on "+node, func() error {
		if api.Get(c.Context(), "/readyz", nil) == nil {
			return errors.New("it passes")
		}
		return nil
	})
	c.WaitService(node, resources.APIServer, "to count as unhealthy", func(s resources.Status) bool { return !s.Healthy })
}

// waitServing waits until the kubernetes Service, and each worker's balancer, list exactly these apiservers.
func waitServing(c *harness.Cluster, live []string) {
	var want []string
	for _, node := range live {
		want = append(want, c.Machine(node).Address)
	}
	slices.Sort(want)
	api := c.API()
	c.Eventually(fmt.Sprintf("the EndpointSlice to list %v", live), func() error {
		var slice discoveryv1.EndpointSlice
		if err := api.Get(c.Context(), "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes", &slice); err != nil {
			return err
		}
		var got []string
		for _, endpoint := range slice.Endpoints {
			got = append(got, endpoint.Addresses...)
		}
		return sameSet(got, want)
	})
	for _, worker := range workers {
		c.Eventually(fmt.Sprintf("the balancer of %s to use %v", worker, live), func() error {
			balancers, err := harness.TryGet[resources.BalancerStatus](c, worker, "balancers")
			if err != nil {
				return err
			}
			return sameSet(balancers[resources.APIServer].Healthy, live)
		})
	}
}

func sameSet(got, sorted []string) error {
	if !slices.Equal(slices.Sorted(slices.Values(got)), sorted) {
		return fmt.Errorf("it has [%s]", strings.Join(got, " "))
	}
	return nil
}

// waitHeartbeat waits until a kubelet has renewed its lease. Nodes in namespaces share our clock.
func waitHeartbeat(c *harness.Cluster, node string, since time.Time) {
	api := c.API()
	c.Eventually("a heartbeat of "+node, func() error {
		var lease coordinationv1.Lease
		if err := api.Get(c.Context(), "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/"+node, &lease); err != nil {
			return err
		}
		if lease.Spec.RenewTime == nil || !lease.Spec.RenewTime.After(since) {
			return fmt.Errorf("its last was at %v", lease.Spec.RenewTime)
		}
		return nil
	})
}

func allLosePower(t *testing.T, c *harness.Cluster) {
	id := c.ClusterID("cp1")
	writer := c.StartWriter("before-blackout")
	writer.WaitProgress()
	c.Cut(fiveNodes...)
	// The workers come first, and have only what they remember to find a server by.
	c.PowerOn("w2", "w1", "cp3", "cp2", "cp1")
	if after := c.WaitVoters(controlPlanes...); after != id {
		t.Errorf("the cluster was %s and now is %s", id, after)
	}
	c.WaitReady()
	// This names what the node waited for longest, which a run that passes would not show.
	t.Log(c.Osctl("logs", "machined", "-n", "cp1", "--tail", "40"))
	writer.WaitProgress()
	writer.Verify()
	c.CheckCrossNode(workers...)
}

func wipedControlPlaneReturns(t *testing.T, c *harness.Cluster) {
	old := c.Node("cp2").Status.NodeInfo.MachineID
	checkWipedReturns(t, c, "cp2", controlPlanes)
	c.WaitNode("cp2", "to be the new machine", func(node *corev1.Node) error {
		if node.Status.NodeInfo.MachineID == old {
			return errors.New("it has the old machine's ID")
		}
		return harness.NodeReady(node)
	})
}
