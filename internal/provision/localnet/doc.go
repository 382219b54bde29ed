// Package localnet is the door from the host into a local cluster's network.
//
// The host has no route to the nodes. The cluster's supervisor serves a Unix
// socket instead: a client sends one line with an address, gets one line back,
// and then has a TCP connection to that address. This package holds both ends,
// and imports little, so that every command can use it.
package localnet
