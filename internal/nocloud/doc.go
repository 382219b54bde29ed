// Package nocloud writes and reads the volumes on which a host hands user-data
// to a machine: cloud-init's NoCloud, and OpenStack's config drive.
//
// It reads ISO 9660 and FAT itself, and only as far as it takes to find one
// file. So a volume that anyone may have made is never mounted, and its sector
// size need not suit the drive that it is in.
package nocloud
