package etcd

import (
	"regexp"

	"github.com/keelson-os/keelson/internal/machined/resources"
)

// damageExits is how often in a row etcd has to exit before its files are blamed.
const damageExits = 3

var (
	aboutFiles = regexp.MustCompile(`(?i)\bwal|\bsnap|\bcrc|checksum|corrupt|database|backend|bbolt|\bpanic|fatal error|unexpected EOF`)
	// A new member would meet these too.
	aboutHost = regexp.MustCompile(`(?i)no space left|read-only file system|out of memory|address already in use|permission denied|flag|signal: killed`)
)

// Damaged reports whether the etcd service keeps exiting because of its files.
func Damaged(service resources.Status) bool {
	return service.Exits >= damageExits && !service.Healthy && aboutFiles.MatchString(service.LastExit) && !aboutHost.MatchString(service.LastExit)
}
