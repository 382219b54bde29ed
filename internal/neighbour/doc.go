// Package neighbour speaks ARP and NDP for addresses that move between machines:
// the virtual IP, and those of load balancers. It changes nothing on the node.
package neighbour
