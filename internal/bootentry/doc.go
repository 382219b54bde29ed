// Package bootentry owns the boot entries on the EFI partition, for init and
// machined alike.
//
// An entry is a UKI in Folder, and its name is all its state:
//
//	keelson-0-IMAGE-0s.staged     the loader does not see it
//	keelson-7-IMAGE-600s+1.efi    it has one try, of at most 600 seconds
//	keelson-7-IMAGE-600s+0-1.efi  the try is under way, or has failed
//	keelson-7-IMAGE-600s.efi      it is good
//
// systemd-boot takes entries without tries last, and otherwise the highest
// version and then the highest name. Every UKI shows it the same version, so the
// serial number decides, and an older image can follow a newer. Releases share
// the partition, so the form of these names is final.
//
// FAT has no journal. A power cut in a rename can leave both names or neither,
// and two names then share their clusters. So an entry is renamed only while
// another image has a good one, and the files of an image are removed together.
//
// The package imports only the standard library, x/sys and layout.
package bootentry
