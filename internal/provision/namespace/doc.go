// Package namespace runs nodes in Linux namespaces, on the host's kernel, as root.
//
// On the host it may touch only the cluster's folder, and child cgroups that it
// makes. Mounts exist only in a node's own mount namespace. Links exist only in
// network namespaces that have no name, and so go with the last process that
// holds them. Nodes die with the supervisor, so after a crash nothing is left
// but empty cgroups, which Clean finds from a record written before they were made.
//
// This keeps a node from altering the host by accident. It is no security
// boundary: root on a node is root on the host.
package namespace

// EnterCommand is the hidden osctl command, under "cluster", that calls Enter.
const EnterCommand = "enter-node"
