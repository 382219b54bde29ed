// Package guestagent speaks enough of the QEMU guest agent's protocol for a
// hypervisor to learn the node's addresses and to shut it down.
//
// The port has no authentication, so the agent gives the host nothing that its
// screen and power button do not: it runs nothing, and opens no file for it.
package guestagent
