// Package image assembles what a node boots: the root tree, the erofs image with
// its dm-verity tree, the initramfs, the UKI and the disk. It also makes the two
// container images and the third-party notices.
//
// Its inputs are compiled programs, unpacked Debian packages and the lists in
// the images package. No clock, owner, umask or random number reaches an output,
// so the same inputs give the same bytes. It needs no root, mount or loop
// device, and writes only to its work and output folders, where it replaces
// files by rename, so that a cluster running from them is not disturbed.
package image
