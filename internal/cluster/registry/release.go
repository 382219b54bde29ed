package registry

import (
	"golang.org/x/mod/semver"

	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

// Release returns a version that a node has sent, or "" if it is none.
func Release(version string) string {
	if artifact.CheckVersion(version) != nil || !semver.IsValid(version) {
		return ""
	}
	return version
}

// Floor returns the oldest release among the servers other than the named one.
// It is "" if there is no such server, or one has not said what it runs.
func Floor(all map[string]resources.Record, except string) (floor string) {
	for name, record := range all {
		switch {
		case name == except || record.Removed || record.Outdated || !record.Roles.Server():
		case record.Release == "":
			return ""
		case floor == "" || semver.Compare(record.Release, floor) < 0:
			floor = record.Release
		}
	}
	return floor
}

// HoldBack marks the record of a newcomer whose release is older than floor.
func HoldBack(record resources.Record, floor string) (resources.Record, *resources.Refusal) {
	if record.Outdated = record.Release != "" && semver.Compare(record.Release, floor) < 0; record.Outdated {
		return record, &resources.Refusal{NeedsVersion: floor}
	}
	return record, nil
}
