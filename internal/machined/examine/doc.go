// Package examine reports the facts from which osctl doctor finds faults. It runs
// only when asked, and writes nothing but one nameless file on the ETCD partition.
//
// Anyone who may read a node may have it probe, so no request names a target.
// They come from the node's config, its list of the cluster's nodes, and its pods.
package examine
