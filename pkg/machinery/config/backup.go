package config

import (
	"cmp"
	"errors"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

// What a file that says nothing about backups gets.
const (
	DefaultBackupSchedule = "@every 6h"
	DefaultBackupsKept    = 8
	// ScheduleOff leaves only the backups that people ask for.
	ScheduleOff = "off"
)

// Backup says when etcd's leader makes backups, and where it keeps them. The
// defaults are left out, so that releases without a field can read the settings.
type Backup struct {
	// Schedule is a cron line in UTC, "@every" and a length of time, or "off". The default is "@every 6h".
	Schedule string `json:"schedule,omitempty"`
	// Keep is how many stay in each place. The default is 8.
	Keep *int `json:"keep,omitempty"`
	// MaxAge removes older ones, but never the newest.
	MaxAge Duration `json:"maxAge,omitzero"`
	// Local keeps them on the node's disk. The default is true, and false needs s3.
	Local *bool `json:"local,omitempty"`
	// S3 is a bucket that they are uploaded to.
	S3 S3 `json:"s3,omitzero"`
}

// S3 is a place in an S3-compatible store. Its credentials are among the cluster's secrets.
type S3 struct {
	// Endpoint is the store's URL. The default is Amazon's.
	Endpoint string `json:"endpoint,omitempty"`
	// Region is the bucket's region. Without it the store is asked.
	Region string `json:"region,omitempty"`
	// Bucket names a bucket that exists.
	Bucket string `json:"bucket,omitempty"`
	// Prefix is a folder in the bucket. Clusters may share one.
	Prefix string `json:"prefix,omitempty"`
	// PathStyle puts the bucket in the URL's path, and not in its host name. The default is true, but for Amazon and
	// the like.
	PathStyle *bool `json:"pathStyle,omitempty"`
	// CA is a certificate in PEM, trusted beside the usual ones.
	CA string `json:"ca,omitempty"`
}

// Kept returns how many backups stay in each place.
func (b Backup) Kept() int {
	if b.Keep == nil {
		return DefaultBackupsKept
	}
	return *b.Keep
}

// KeptLocally reports whether backups stay on the node's disk.
func (b Backup) KeptLocally() bool { return b.Local == nil || *b.Local }

// Next returns when the backup after one at the given time is due, or zero if none ever is.
func (b Backup) Next(after time.Time) time.Time {
	schedule, err := parseSchedule(cmp.Or(b.Schedule, DefaultBackupSchedule))
	if err != nil {
		return time.Time{}
	}
	return schedule.Next(after.UTC())
}

func parseSchedule(text string) (cron.Schedule, error) {
	// The library would load a time zone, and a node has none.
	if strings.Contains(text, "=") {
		return nil, errors.New("it names a time zone")
	}
	if every, ok := strings.CutPrefix(text, "@every "); ok {
		// The library would take any shorter time for one second.
		d, err := parseDuration(every)
		if err != nil || d < time.Second {
			return nil, errors.New("it has no length of time")
		}
		return cron.Every(d), nil
	}
	return cron.ParseStandard(text)
}

var bucketName = lazyRegexp(`^[A-Za-z0-9][-A-Za-z0-9_.]{1,61}[A-Za-z0-9]$`)

// ValidateBackup checks the backup section. Its error is Faults, without positions.
func ValidateBackup(b Backup) error {
	var r report
	r.checkBackup(b)
	return r.err()
}

func (r *report) checkBackup(b Backup) {
	p := path{"backup"}
	if b.Schedule != ScheduleOff && b.Next(time.Unix(0, 0)).IsZero() {
		r.value(p.to("schedule"), `backup.schedule cannot be %s; give a cron line in UTC such as "30 2 * * *", where Sunday is 0, or "@every 6h", or off`, quote(b.Schedule))
	}
	if b.Kept() < 1 {
		r.value(p.to("keep"), `backup.keep is %d; keep at least 1, or stop backups with "schedule: off"`, b.Kept())
	}
	if b.S3 != (S3{}) {
		r.checkS3(p.to("s3"), b.S3)
	} else if !b.KeptLocally() {
		r.value(p.to("local"), `backup.local is false and there is no backup.s3, so backups would go nowhere; add one, or stop them with "schedule: off"`)
	}
}

func (r *report) checkS3(p path, s S3) {
	if s.Bucket == "" {
		r.key(p, `%s has no bucket; add a line such as "bucket: backups"`, p)
	} else if !bucketName().MatchString(s.Bucket) {
		r.value(p.to("bucket"), `%s is not a bucket's name; give only the name, and put any folder in "prefix"`, quote(s.Bucket))
	}
	// The URL is never shown, as it may hold a password.
	if s.Endpoint != "" && !isEndpointURL(s.Endpoint) {
		r.value(p.to("endpoint"), "%s must be http:// or https:// with a host, perhaps a port, and no more; write one such as https://s3.example.com", p.to("endpoint"))
	}
	odd := func(part string) bool { return part == "" || part == "." || part == ".." }
	if prefix := strings.Trim(s.Prefix, "/"); prefix != "" && (slices.ContainsFunc(strings.Split(prefix, "/"), odd) || strings.ContainsFunc(prefix, isLineBreaking)) {
		r.value(p.to("prefix"), "%s cannot be %s; give folder names with one / between them, such as clusters/lab", p.to("prefix"), quote(s.Prefix))
	}
	if problem := bundleProblem(s.CA); s.CA != "" && problem != "" {
		r.value(p.to("ca"), "%s %s", p.to("ca"), problem)
	}
}

func isEndpointURL(text string) bool {
	u, err := url.Parse(text)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.User != nil || strings.Trim(u.Path, "/") != "" || strings.ContainsAny(text, "?#") {
		return false
	}
	if u.Port() == "" {
		return hostProblem(u.Hostname()) == ""
	}
	return hostPortProblem(u.Host) == ""
}
