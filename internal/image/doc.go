// Package image assembles what a node boots: the root tree, the erofs image with
// its dm-verity tree, the initramfs, the UKI, the disk and the signed archive. It
// also makes the two container images and the third-party notices.
//
// Its inputs are compiled programs, unpacked Debian packages, the lists in the
// images package, a site's extensions and the builder's key, which it makes on
// first use. No clock, owner, umask or random number reaches an output, so the
// same inputs give the same bytes. It needs no root, mount or loop device. In its
// work and output folders it replaces files by rename, so that a cluster running
// from them is not disturbed.
package image
