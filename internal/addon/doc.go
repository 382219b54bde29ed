// Package addon is `kube addons`, the one process in which a node runs its
// add-ons. Each is a package below this one, and describes itself with an Addon.
//
// An add-on has a node part, which runs on every node with the kubelet's
// credentials. So the apiserver binds what it writes to its own Node. It may also
// have a cluster part, which runs on one elected control plane, as keelson:addons.
//
// Package launch is machined's side, and package handover is what the two share.
package addon
