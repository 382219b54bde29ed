package disk

import (
	"slices"

	"github.com/keelson-os/keelson/internal/layout"
)

const (
	mib = 1 << 20
	gib = 1 << 30

	metaSize    = 16 * mib
	stateSize   = 64 * mib
	minEtcdSize = 1 * gib
	maxEtcdSize = 16 * gib
	minDataSize = 1 * gib
)

type newPartition struct {
	name  string
	bytes uint64
}

// plan returns the partitions to add, in disk order, given the size of the
// disk, its free space and the names that it has. A disk too small for
// Kubernetes still gets META and STATE, so that the node can say so.
func plan(disk, free uint64, have []string) []newPartition {
	var add []newPartition
	free -= free % mib
	// take leaves at least spare bytes free, and reports whether the partition will exist.
	take := func(name string, bytes, spare uint64) bool {
		if slices.Contains(have, name) {
			return true
		}
		if bytes+spare > free {
			return false
		}
		add, free = append(add, newPartition{name, bytes}), free-bytes
		return true
	}
	var forData uint64
	if !slices.Contains(have, layout.PartitionData) {
		forData = minDataSize
	}
	etcd := min(max(disk/5/mib*mib, minEtcdSize), maxEtcdSize)
	// DATA can grow only as the last partition, so none is made before all that precede it.
	if take(layout.PartitionMeta, metaSize, 0) && take(layout.PartitionState, stateSize, 0) && take(layout.PartitionEtcd, etcd, forData) {
		take(layout.PartitionData, max(free, minDataSize), 0)
	}
	return add
}
