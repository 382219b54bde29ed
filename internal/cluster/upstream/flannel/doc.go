// Package flannel is a short main over flannel's packages. It owns the node's
// overlay devices and routes, the masquerade rules, the flannel annotations on
// its own Node, and the CNI configuration.
//
// It differs from flanneld in writing that configuration itself, so that no CNI
// shim is needed, and in leaving the data path in place when it stops, so that
// pods do not notice a restart.
package flannel
