package bench

import (
	"testing"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

type keelson struct{ *site }

// keelsonRoot is the folder of a copy of the build's root.
type keelsonRoot string

func (r keelsonRoot) boot(t *testing.T, controlPlanes int) (*site, system) {
	s := newSite(t, controlPlanes, "--image", string(r))
	s.Edit(func(file *config.Cluster) {
		addons, off := &file.Addons, new(false)
		addons.NetworkPolicy.Enabled, addons.Storage.Enabled, addons.LoadBalancer.Enabled, addons.MetricsServer.Enabled = off, off, off, off
	})
	return s, keelson{s}
}

func (k keelson) found([]string) (string, func()) {
	return k.Kubeconfig(), k.Start("apply-config").Wait
}

func (k keelson) join(string) { k.Apply() }

func (k keelson) voters() (count int, err error) {
	members, err := harness.TryGet[harness.Member](k.Cluster, "cp1", "etcdmembers")
	for _, member := range members {
		if !member.Learner {
			count++
		}
	}
	return count, err
}

func (keelson) counts(string) bool { return true }
