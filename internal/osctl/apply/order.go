package apply

// turn is what the order of delivery depends on, for one node.
type turn struct {
	name         string
	server, etcd bool
	// ready is false for a node that is blank or silent.
	ready bool
	// pending is set if the node answers and has an update coming.
	pending bool
	// connects is set if the update may be what lets nodes find or admit each
	// other, so that holding it back could keep the awaited server from being ready.
	// One that changes the node's links never counts, as it could cost the quorum.
	connects bool
	// disturbed is set from when this run gives a ready node an update, until
	// the node is ready again.
	disturbed bool
	// lagging is set if the node already had its config when this run met it,
	// and answers, but is not ready: an earlier run may have stopped there.
	lagging bool
}

// due returns the nodes that get their update now, and the server that the
// others wait for, if any do.
//
// Servers that are ready take turns. Other nodes have nothing to lose and go at
// once, which is what mends a cluster where nobody can be ready until everybody
// has the new list of servers.
func due(nodes []turn) (now []string, awaited string) {
	disturbed, lagging := obstacles(nodes)
	// A server may be unready only because this run has disturbed another.
	calm := disturbed == ""
	for _, node := range nodes {
		switch {
		case !node.pending:
		case !node.server, !node.ready && (calm || node.connects):
			now = append(now, node.name)
		case disturbed != "":
			awaited = disturbed
		case lagging != "" && !node.connects:
			awaited = lagging
		default:
			now, disturbed = append(now, node.name), node.name
		}
	}
	return now, awaited
}

func obstacles(nodes []turn) (disturbed, lagging string) {
	var members, ready int
	for _, node := range nodes {
		if node.server && node.disturbed {
			disturbed = node.name
		}
		if node.server && node.lagging {
			lagging = node.name
		}
		if node.etcd {
			members++
			if node.ready {
				ready++
			}
		}
	}
	// In a cluster that is unhealthy as a whole, waiting for one server gets nowhere.
	if ready <= members/2 {
		lagging = ""
	}
	return disturbed, lagging
}
