// Package recovery is the node's side of backups, restores and key rotations: it
// keeps the backup schedule, and answers osctl's calls.
//
// It writes to the backups folder on DATA, to the cluster's bucket, and to one
// key in etcd. A restore adds a member's folder, and changes no other.
package recovery
