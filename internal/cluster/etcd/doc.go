// Package etcd runs the node's etcd member, and carries out what package
// membership decides: it adds, promotes and removes members, and keeps the key
// that lets only one voter be disrupted at a time.
//
// Members go by node name, never by address, so a new address needs no quorum.
package etcd
