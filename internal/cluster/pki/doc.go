// Package pki issues and renews the node's etcd and Kubernetes certificates.
//
// They live in memory, under /run, each in one file with its key, so that a
// renewal is one rename and needs no restart. A server signs its own with the CA
// keys in its config, and so needs no quorum. Those for the kubelet and
// kube-proxy come from a control plane, which signs only for the caller's name.
package pki
