// Package backup is the format of a backup, its name, and the rule for which old
// ones go. Nodes write backups, and only an admin's key reads them.
//
// A backup is a tar file, compressed with zstd and encrypted with age. Anyone can
// encrypt to a public key, so its last entry is a list of checksums that the node
// signs with its API key. docs/backups.md lists the entries.
package backup
