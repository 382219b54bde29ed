// Package node owns Kubernetes' Node objects.
//
// Every node creates its own Node, keeps on it the labels that a kubelet may set,
// and waits until it is Ready. It acts only as the kubelet, whom NodeRestriction
// confines. The control planes set the other labels and the taints, from the
// nodes' records, and delete the Nodes that should not be. All of them may act
// at once: a patch is computed from a watched copy by a pure function, and tests
// what it replaces, so the loser of a race changes nothing.
//
// An annotation on the Node lists what was set from the config. Only that is ever
// removed, and what other people set is left alone.
//
// The Nodes also tell each node's firewall where the others are.
package node
