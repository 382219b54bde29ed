package reach

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// OneCluster takes the cluster ID that each node reports, "" for none, and fails
// if they differ, as when a wiped node has founded again from an old bundle.
// Only a person can say which cluster is the real one.
func OneCluster(ids map[string]string) error {
	holders := map[string][]string{}
	for _, node := range slices.Sorted(maps.Keys(ids)) {
		if id := ids[node]; id != "" {
			holders[id] = append(holders[id], node)
		}
	}
	if len(holders) < 2 {
		return nil
	}
	var groups []string
	for id, nodes := range holders {
		groups = append(groups, fmt.Sprintf("%s in %s", strings.Join(nodes, ","), id))
	}
	slices.Sort(groups)
	return fmt.Errorf("the nodes belong to %d different clusters (%s).\nWipe those of the cluster that you do not want: osctl reset --force -n NODE",
		len(groups), strings.Join(groups, "; "))
}
