// Package provision describes a local cluster: its machines, their addresses,
// and the files that hold them.
//
// One detached process for each cluster (package supervisor) owns the machines,
// and is the only writer of the state file while it runs. It drives a Provider:
// package qemu boots the real image, and package namespace runs the same root
// in Linux namespaces. Neither adds anything to the host's network, so the host
// comes in through package localnet.
package provision
