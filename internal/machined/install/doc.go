// Package install lists a machine's disks, and puts a node that runs from a boot
// medium on one of them.
//
// Such a node lives in memory and never keeps a config. It takes only the choice
// of disk from one, installs a blank node with the same claim code, and reboots.
// Whoever sent the config sends it again, so no secret is ever on its way to a
// disk when the power fails.
//
// A disk is written in two cases only: choose has picked it, or it holds Keelson
// and a person has picked the medium's entry that erases that. Otherwise a medium
// that finds Keelson on a disk has the firmware boot that disk.
//
// The package also touches the firmware's boot entries.
package install
