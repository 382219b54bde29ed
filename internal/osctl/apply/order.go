package apply

// turn is what the order of delivery depends on, for one node.
type turn struct {
	name         string
	server, etcd bool
	// ready is false for a node that is blank or silent.
	ready bool
	// pending is set if the node answers and has an update coming.
	pending bool
	// newServers is set if that update changes its list of servers.
	newServers bool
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
// Only a server that is ready has something to lose, so only those take turns.
// All other nodes go at once, which is what mends a cluster where nobody can be
// ready until everybody has the new list of servers.
func due(nodes []turn) (now []string, awaited string) {
	disturbed, lagging := obstacles(nodes)
	for _, node := range nodes {
		switch {
		case !node.pending:
		case !node.server || !node.ready:
			now = append(now, node.name)
		case disturbed != "":
			awaited = disturbed
		case lagging != "" && !node.newServers:
			// With a new list it goes ahead, as that may be what the other one lacks.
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
