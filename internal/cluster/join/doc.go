// Package join is both sides of belonging to a cluster. The controller founds
// one or asks to be admitted, and gets the node its seat in etcd. The Server
// answers other nodes, and removes them when a person asks.
package join
