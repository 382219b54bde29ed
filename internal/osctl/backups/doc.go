// Package backups is osctl's side of backups: it finds them in files, on nodes and
// in buckets, has them made, and decides whether one can be believed. It changes
// no node's config, and never removes or overwrites a backup.
package backups
