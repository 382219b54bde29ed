package membership

import (
	"fmt"
	"strings"
)

// Answer is what another server said when asked about the cluster.
type Answer struct {
	Name string
	Etcd bool
	// Answered is false for a server that is silent.
	Answered bool
	// Remembers is set if it has ever been part of a cluster.
	Remembers bool
	// Founder is set if its own config names it as the founder.
	Founder bool
}

// MayFound decides for a node that has never been part of a cluster. If the
// answer is no, awaited completes the words "waiting for".
func MayFound(self, founder string, others []Answer) (may bool, awaited string) {
	var silent []string
	for _, other := range others {
		if other.Remembers {
			return false, fmt.Sprintf("a server that reaches etcd, to join the cluster that %s belongs to", other.Name)
		}
		if other.Founder && founder == self {
			return false, fmt.Sprintf("osctl apply-config to choose one founder, as the config of %s names another", other.Name)
		}
		if other.Etcd && !other.Answered {
			silent = append(silent, other.Name)
		}
	}
	switch {
	case founder == "":
		return false, "a server of the cluster to answer"
	case founder != self:
		return false, founder + " to found the cluster"
	case len(silent) > 0:
		return false, strings.Join(silent, ", ") + " to answer before the cluster is founded"
	}
	return true, ""
}
