// Package usernet is a network in user space, which needs no root.
//
// Machines hang on a Switch. So does the Gateway, which answers ARP, DHCP, NTP and
// DNS, and is where the host's connections to the machines come from. An Uplink
// is the only way out: it ends each TCP or UDP flow in gVisor's network stack,
// and makes it anew as an ordinary socket. An isolated gateway has none.
package usernet

// MTU is the size of the largest IP packet on the network.
const MTU = 1500
