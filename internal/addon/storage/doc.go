// Package storage is the default StorageClass, whose volumes are folders on the nodes.
//
// The cluster part makes and deletes PersistentVolumes, and touches no disk. The
// node part makes and deletes the folders of the volumes that name its node, and
// may write no volume. It answers on its own Node: a label for each extra disk,
// and an annotation that lists the volumes whose folders are gone.
//
// A folder is deleted only while its volume exists and says so. One that has no
// volume, as after a restore from an older backup, is left alone.
package storage
