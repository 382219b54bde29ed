// Package membership decides who founds etcd, who joins it, who votes, and who
// may stop or leave. Every function goes from what was observed to one answer,
// and does no I/O, so that a simulation can try them against each other.
package membership
