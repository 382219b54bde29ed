// Package network gets the node onto the network, and says what it is called there.
//
// It brings up loopback and, on hardware, every physical link, with a DHCPv4
// client on each. It chooses the node's addresses from those that the kernel
// has, whoever put them there, and writes the files in layout.EtcDir. It leaves
// the pod network's links and routes alone.
package network
