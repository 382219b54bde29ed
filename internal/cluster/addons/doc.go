// Package addons puts into Kubernetes what every cluster needs: the access rules
// of the nodes, CoreDNS and metrics-server. Every control plane applies the same
// manifests by server-side apply, so there is no leader to elect.
//
// It also owns, on every node that runs pods, the file that tells the node's
// CoreDNS where to forward.
package addons
