package config

import (
	"cmp"
	"time"
)

// The bounds of Upkeep's fields.
const (
	DefaultCertificateLifetime = 30 * 24 * time.Hour
	// MinCertificateLifetime leaves Kubernetes' clients the five minutes in which
	// they notice a certificate that was renewed at half its life.
	MinCertificateLifetime = 12 * time.Minute
	DefaultDefragmentEvery = 24 * time.Hour
)

// Upkeep adjusts what the nodes do unasked. A field is zero unless the file sets it.
type Upkeep struct {
	// CertificateLifetime is how long the Kubernetes and etcd certificates last, from 12m to 365d. The default is 30d.
	CertificateLifetime Duration `json:"certificateLifetime,omitzero"`
	// DefragmentEvery is the time between two looks for free space in etcd's files. The default is 24h.
	DefragmentEvery Duration `json:"defragmentEvery,omitzero"`
}

// Lifetime returns how long a certificate lasts.
func (u Upkeep) Lifetime() time.Duration {
	return cmp.Or(time.Duration(u.CertificateLifetime), DefaultCertificateLifetime)
}

// Defragment returns the time between two rounds of defragmentation.
func (u Upkeep) Defragment() time.Duration {
	return cmp.Or(time.Duration(u.DefragmentEvery), DefaultDefragmentEvery)
}

// ValidateUpkeep checks the upkeep section. Its error is Faults, without positions.
func ValidateUpkeep(u Upkeep) error {
	var r report
	r.checkUpkeep(u)
	return r.err()
}

func (r *report) checkUpkeep(u Upkeep) {
	const year = 365 * 24 * time.Hour
	if p := (path{"upkeep", "certificateLifetime"}); u.Lifetime() < MinCertificateLifetime || u.Lifetime() > year {
		r.value(p, "%s is %s; give from 12m, the least that can be renewed in time, to 365d", p, u.CertificateLifetime)
	}
	if p := (path{"upkeep", "defragmentEvery"}); u.Defragment() < time.Second {
		r.value(p, "%s is %s; give at least 1s, or leave it out for once a day", p, u.DefragmentEvery)
	}
}
