// Package network gets the node onto the network, and says what it is called there.
//
// It brings up loopback and, on hardware, every network card. It gives them, and
// the bonds, VLANs and bridges that it makes, what the links settings ask for, and
// by default DHCPv4 and SLAAC. What should be is a pure function, in plan.go.
// What it changes goes into a record, so that it undoes that and nothing else.
//
// It chooses the node's addresses from those that the kernel has, whoever put
// them there, and writes the files in layout.EtcDir. It leaves the pod network's
// links and routes alone.
//
// A floating address is one that the node holds for seconds at a time, on another
// package's word. It never counts among the node's own.
package network
