// Package loadbalancer gives addresses to Services of type LoadBalancer. It moves
// no packet: kube-proxy serves whatever address a Service's status lists.
//
// The cluster part writes that status, which is also its only memory. It lists the
// nodes' addresses, or one from the pool.
//
// The node part makes one node answer ARP or NDP for each address of the pool. The
// nodes settle on the link itself which one, so an address outlives the apiservers,
// and moves while they are down. No link is given the address, so the node's own
// ports do not open on it.
package loadbalancer
