// Package pcap compiles tcpdump's filter language for a node's kernel, and writes
// what the node captures as a pcap file.
//
// libpcap needs cgo, and the compilers in pure Go take filters that they then
// get wrong. This one knows the common part of the language, refuses the rest,
// and is tested against tcpdump. Its programs work on every sort of link.
package pcap
