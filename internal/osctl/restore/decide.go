package restore

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keelson-os/keelson/internal/osctl/apply"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	recoveryv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/recovery/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// nextEpoch follows the clock, so that it is also above that of an earlier restore
// which only nodes that are off have heard of.
func nextEpoch(now time.Time, dataEpoch uint64, nodes apply.Sightings) uint64 {
	return max(highestEpoch(nodes)+1, dataEpoch+1, uint64(max(now.Unix(), 0)))
}

func highestEpoch(nodes apply.Sightings) (epoch uint64) {
	for _, node := range nodes {
		epoch = max(epoch, node.Trust.Epoch)
	}
	return epoch
}

// chooseSurvivor names the node whose data is furthest ahead. Revisions compare only within an epoch.
func chooseSurvivor(data map[string]*recoveryv1.DataResponse) (string, error) {
	var best string
	var damage []string
	ids := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(data)) {
		d := data[name]
		switch ids[name] = d.GetClusterId(); {
		case d.GetClusterId() == "":
		case d.GetDamage() != "":
			damage = append(damage, "\n"+name+": "+d.GetDamage())
		case best == "", cmp.Or(cmp.Compare(d.GetEpoch(), data[best].GetEpoch()), cmp.Compare(d.GetRevision(), data[best].GetRevision())) > 0:
			best = name
		}
	}
	if best == "" {
		return "", errors.New("none of the etcd nodes that answer has usable data; bring another back, or restore a backup: osctl backup list" + strings.Join(damage, ""))
	}
	return best, reach.OneCluster(ids)
}

// hasQuorum does not count a quorum that is about to end, as a later epoch has begun.
func hasQuorum(data map[string]*recoveryv1.DataResponse, nodes apply.Sightings) bool {
	latest := highestEpoch(nodes)
	for _, d := range data {
		latest = max(latest, d.GetEpoch())
	}
	for _, d := range data {
		if d.GetQuorum() && d.GetEpoch() == latest {
			return true
		}
	}
	return false
}

// checkRanges fails if the file has other ranges than whose, which holds addresses from them.
func checkRanges(file, was config.Network, whose string) error {
	const text = "network.%s is %s in the cluster file, and %s in %s, whose addresses are from it; put it back"
	if !slices.Equal(file.PodCIDR, was.PodCIDR) {
		return fmt.Errorf(text, "podCIDR", file.PodCIDR, was.PodCIDR, whose)
	}
	if !slices.Equal(file.ServiceCIDR, was.ServiceCIDR) {
		return fmt.Errorf(text, "serviceCIDR", file.ServiceCIDR, was.ServiceCIDR, whose)
	}
	return nil
}
