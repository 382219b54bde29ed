package backups

import (
	"fmt"
	"maps"
	"slices"

	declarations "github.com/keelson-os/keelson/internal/deploy/source"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// Remains returns the cluster's files as the backup has them. Settings come from etcd, where
// any server can write, so a node whose signature does not hold is left out, and named in doubted.
func (b *Backup) Remains() (r project.Remains, doubted []string, err error) {
	trust := b.TrustDocument
	own, err := trust.OpenSettings(b.Settings[b.Manifest.Node])
	if err != nil {
		return r, nil, fmt.Errorf("%s: the settings of %s, which made the backup, cannot be used: %w", b.Location, b.Manifest.Node, err)
	}
	cluster := config.Cluster{
		Name: trust.Cluster, Endpoint: own.Endpoint, Network: own.Network, Backup: own.Backup, Upkeep: own.Upkeep,
		Addons: own.Addons, Registries: own.Registries,
		Trust: config.Trust{ID: trust.TrustID, MachineCAs: trust.MachineCAs, People: trust.People, ImageKeys: trust.ImageKeys},
		Nodes: map[string]config.Node{},
	}
	var declared *document.Deploy
	for _, name := range slices.Sorted(maps.Keys(b.Settings)) {
		if settings, err := trust.OpenSettings(b.Settings[name]); err == nil && settings.Node == name {
			cluster.Nodes[name] = settings.Spec
			if settings.Deploy != nil && (declared == nil || settings.Deploy.Revision > declared.Revision) {
				declared = settings.Deploy
			}
		} else {
			doubted = append(doubted, name)
		}
	}
	r = project.Remains{Cluster: cluster, Sealed: b.Secrets, Key: b.key, Secrets: b.Opened}
	if !declared.Empty() {
		r.Deploy = declared
		r.Beside, err = declarations.Restore(declared, &r.Cluster)
	}
	return r, doubted, err
}
