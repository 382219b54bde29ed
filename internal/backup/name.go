package backup

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// Extension ends the name of every backup that a node or osctl files.
const Extension = ".backup"

const timeLayout = "20060102T150405Z"

var namePattern = regexp.MustCompile(`^([a-z0-9]+)/(\d{8}T\d{6}Z)-([-a-z0-9.]+)\.backup$`)

// Stored is a backup in a folder or a bucket, as its name tells.
type Stored struct {
	ClusterID string
	Time      time.Time
	Node      string
	Size      int64
}

// Name files it under its cluster's ID.
func (s Stored) Name() string {
	return s.ClusterID + "/" + s.Time.UTC().Format(timeLayout) + "-" + s.Node + Extension
}

// Stored returns how the backup is filed.
func (m Manifest) Stored() Stored {
	return Stored{ClusterID: m.ClusterID, Time: m.Time.Truncate(time.Second), Node: m.Node}
}

// ParseName is the reverse of Name.
func ParseName(name string, size int64) (Stored, bool) {
	match := namePattern.FindStringSubmatch(name)
	if match == nil {
		return Stored{}, false
	}
	made, err := time.Parse(timeLayout, match[2])
	return Stored{ClusterID: match[1], Time: made, Node: match[3], Size: size}, err == nil
}

// NewestFirst orders backups.
func NewestFirst(a, b Stored) int {
	if order := b.Time.Compare(a.Time); order != 0 {
		return order
	}
	return strings.Compare(a.Name(), b.Name())
}

// Expired picks the backups to remove, now that fresh is safely stored. It never
// picks fresh, even if a wrong clock makes it look old, nor another cluster's.
func Expired(all []Stored, fresh Stored, policy config.Backup) (expired []Stored) {
	kept := 1
	for _, s := range slices.SortedFunc(slices.Values(all), NewestFirst) {
		switch {
		case s.ClusterID != fresh.ClusterID, s.Name() == fresh.Name():
		case kept >= policy.Kept(), policy.MaxAge > 0 && fresh.Time.Sub(s.Time) > time.Duration(policy.MaxAge):
			expired = append(expired, s)
		default:
			kept++
		}
	}
	return expired
}
