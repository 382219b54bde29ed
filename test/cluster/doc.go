// Package cluster tests clusters that run in Linux namespaces: one node in
// depth, high availability, and etcd's membership. It needs root, and the
// output of `make root`.
package cluster
