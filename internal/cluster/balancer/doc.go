// Package balancer forwards TCP connections from a loopback port to one of a
// changing set of servers, so that a node's clients need know only one address.
//
// It owns the health of each server and the connections to it. A new connection
// goes to a healthy server. Connections to a server that fails its checks are
// dropped, because a client that talks into a partition would otherwise wait for
// minutes. But a failed check cannot tell dead from slow, so they are dropped
// only while their clients have a healthy server to move to.
//
// The caller supplies the listener, the servers and the check, and keeps the
// list over a reboot.
package balancer
