// Package firewall keeps outsiders from etcd, the kubelet and the overlay. It owns
// the nftables table "inet keelson", and touches no other.
//
// The table sees only packets for the node itself, and only those for the guarded
// ports. What it holds is a pure function, in plan.go. A member can always get in
// by itself: the machine API stays open, and the address of a node that calls
// there with the cluster's certificate counts at once, without a quorum.
package firewall
