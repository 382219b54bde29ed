// Package lifecycle restarts, reboots, shuts down, resets and removes nodes.
//
// Whether a step is safe for etcd is the cluster's decision, not this package's.
// It takes the nodes one at a time, stops at the first failure, and finds out
// what happened when an answer is lost.
package lifecycle
