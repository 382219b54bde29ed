// Package local is the "osctl cluster" command, which runs clusters on this host.
//
// It owns the flags and the words, and the files that a person sees: cluster.yaml,
// secrets.age and kubeconfig. The machines belong to the cluster's supervisor.
package local
