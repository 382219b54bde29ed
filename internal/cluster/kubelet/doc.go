// Package kubelet owns the kubelet's spec, and publishes the client certificate
// that the kubelet obtains for itself.
//
// All nodes share one base KubeletConfiguration, with a node's kubelet.config
// merged over it. Labels and taints are left to package node, so that changing
// them restarts nothing.
package kubelet
