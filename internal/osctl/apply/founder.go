package apply

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/osctl/reach"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// memory is what a node that was reached knows about the cluster's beginning.
type memory struct {
	blank bool
	// clusterID is set once the node has been part of a cluster.
	clusterID string
	// founder is the one that its settings name.
	founder string
	// voter is set if it holds etcd's data, whatever its roles in the file.
	voter bool
}

// chooseFounder names the one node that may found etcd, or none if a cluster
// exists. Nodes that were not reached are missing from reached.
func chooseFounder(nodes map[string]config.Node, reached map[string]memory) (string, error) {
	var remember, etcd []string
	etcdIsBlank, ids := true, map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		ids[name], etcdIsBlank = reached[name].clusterID, etcdIsBlank && !reached[name].voter
		if reached[name].clusterID != "" {
			remember = append(remember, name)
		}
		if nodes[name].Roles.Has(config.RoleEtcd) {
			etcd = append(etcd, name)
			etcdIsBlank = etcdIsBlank && reached[name].blank
		}
	}
	switch err := reach.OneCluster(ids); {
	case err != nil:
		return "", err
	case len(etcd) == 0:
		return "", nil
	case len(remember) > 0 && etcdIsBlank:
		return "", fmt.Errorf("nothing was applied: every etcd node (%s) is blank, but a cluster is still remembered by %s.\n"+
			"Its data is on none of the file's etcd nodes. To bring it back: osctl restore --from BACKUP\n"+
			"To give it up and start anew: osctl reset --force -n %s",
			strings.Join(etcd, ", "), strings.Join(remember, ", "), strings.Join(remember, ","))
	case len(remember) > 0:
		return "", nil
	}
	return namedFounder(etcd, reached), nil
}

// namedFounder keeps to an earlier run's choice, since that node may be founding right now.
func namedFounder(etcd []string, reached map[string]memory) string {
	for _, name := range slices.Sorted(maps.Keys(reached)) {
		if named := reached[name].founder; slices.Contains(etcd, named) {
			return named
		}
	}
	return etcd[0]
}
