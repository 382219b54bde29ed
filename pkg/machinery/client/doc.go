// Package client connects to a node's machine API over mutual TLS 1.3.
//
// Credentials say who the caller is and which node it expects. Dial proves the
// node before it returns, so nothing is ever sent to the wrong one; the node
// then authorizes each call. No check depends on the clock or on the address.
package client
