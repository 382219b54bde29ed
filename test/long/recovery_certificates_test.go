package long

import (
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

// servedPorts are those whose certificates the test reads. Using a pod tries the others.
var servedPorts = map[string][]string{
	"cp1":   {"6443", "10250", "2379", "2380"},
	"etcd1": {"2379", "2380"},
}

// certificatesRenew takes real time, with the shortest lifetime that there is.
func certificatesRenew(t *testing.T) {
	dormant := withShortCertificates(t, harness.Options{ControlPlanes: 1})
	dormant.Cut("cp1")
	c := withShortCertificates(t, harness.Options{ControlPlanes: 1, Etcd: 2, Workers: 2})
	c.WaitVoters("cp1", "etcd1", "etcd2")
	c.Cut("etcd2", "w2")
	// Whatever has been issued so far is of no use from then on.
	formed := time.Now()
	expiry := formed.Add(config.MinCertificateLifetime)
	checkServedCertificates(t, c)

	t.Parallel()
	time.Sleep(time.Until(expiry))

	c.Run(t, "WhileRunning", func(t *testing.T, c *harness.Cluster) {
		checkServedCertificates(t, c)
		// This takes the client certificates of every component.
		c.CheckWorkload()
		c.ServeOn("w1")
		c.WaitGreeting(harness.WebPod("w1"), "demo", 80)
		for _, node := range []string{"cp1", "etcd1", "w1"} {
			services := c.Services(node)
			for _, name := range []string{resources.Etcd, resources.APIServer, resources.Kubelet} {
				if services[name].Started.After(formed) {
					t.Errorf("%s on %s has been restarted: %+v", name, node, services[name])
				}
			}
		}
	})
	c.Run(t, "AfterNodesWereOff", func(_ *testing.T, c *harness.Cluster) {
		c.PowerOn("etcd2", "w2")
		c.WaitVoters("cp1", "etcd1", "etcd2")
		c.WaitReady()
		c.ServeOn("w2")
		c.WaitGreeting(harness.WebPod("w2"), "demo", 80)
	})
	dormant.Run(t, "AfterAllWasOff", func(_ *testing.T, c *harness.Cluster) {
		c.PowerOn("cp1")
		c.WaitReady()
		waitAPI(c)
		c.CheckWorkload()
	})
}

func withShortCertificates(t *testing.T, options harness.Options) *harness.Cluster {
	t.Helper()
	options.Blank = true
	c := harness.Create(t, options)
	c.Edit(func(file *config.Cluster) {
		file.Upkeep.CertificateLifetime = config.Duration(config.MinCertificateLifetime)
	})
	c.Apply()
	c.LoadDemo()
	return c
}

func checkServedCertificates(t *testing.T, c *harness.Cluster) {
	t.Helper()
	for node, ports := range servedPorts {
		for _, port := range ports {
			if left := time.Until(c.ServedCertificate(node, port).NotAfter); left <= 0 || left > config.MinCertificateLifetime {
				t.Fatalf("the certificate on port %s of %s has %v left; want up to %v", port, node, left, config.MinCertificateLifetime)
			}
		}
	}
}
