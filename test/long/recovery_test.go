package long

import (
	"errors"
	"testing"

	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/test/harness"
)

var controlPlanes = []string{"cp1", "cp2", "cp3"}

// TestRecovery has parts that each make their own cluster, and can be selected
// alone. They share a test so that the others fill the time in which the first
// one's certificates age. Those without Kubernetes are light, and run side by side at the end.
func TestRecovery(t *testing.T) {
	t.Run("CertificatesRenew", certificatesRenew)
	t.Run("RestoreFromS3", restoreFromS3)
	t.Run("RestoreInPlace", restoreInPlace)
	t.Run("RotateAll", rotateAll)
	t.Run("RotateOneByOne", rotateOneByOne)
	t.Run("RotateEach", rotateEach)
	t.Run("RotateMembers", rotateMembers)
	t.Run("RestoreMembers", restoreMembers)
	t.Run("FurthestSurvivor", furthestSurvivor)
	t.Run("Schedule", scheduledBackups)
	t.Run("SelfRepair", selfRepair)
}

// blankMembers is a cluster with only etcd that has yet to be applied, for a test that runs beside others.
func blankMembers(t *testing.T, count int) *harness.Cluster {
	t.Helper()
	t.Parallel()
	return harness.Create(t, harness.Options{Etcd: count, Blank: true})
}

// waitAPI waits until the port in the kubeconfig leads to an apiserver, which is a moment after one is ready.
func waitAPI(c *harness.Cluster) {
	api := c.API()
	c.Eventually("the kubeconfig's port", func() error { return api.Get(c.Context(), "/readyz", nil) })
}

// waitNoQuorum waits until a member has no leader, and its node knows.
func waitNoQuorum(c *harness.Cluster, member string) {
	c.Eventually(member+" to lose its quorum", func() error {
		if c.EtcdStatus(member).Leader != 0 {
			return errors.New("it has a leader")
		}
		for _, status := range harness.Get[etcd.Status](c, member, etcd.Local.Name) {
			if status.Healthy {
				return errors.New("its node takes it for healthy")
			}
		}
		return nil
	})
}
