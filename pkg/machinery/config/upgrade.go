package config

import (
	"strings"
	"time"
)

// The bounds of Upgrade.TrialTimeout.
const (
	DefaultTrialTimeout = 10 * time.Minute
	MinTrialTimeout     = 30 * time.Second
)

// Upgrade adjusts how a node tries a new image.
type Upgrade struct {
	// TrialTimeout is how long a new image has to become healthy before the node falls back. The default is 10m, and
	// the least is 30s.
	TrialTimeout Duration `json:"trialTimeout,omitzero"`
}

// Trial returns how long a new image has to become healthy.
func (u Upgrade) Trial() time.Duration {
	if u.TrialTimeout == 0 {
		return DefaultTrialTimeout
	}
	return time.Duration(u.TrialTimeout)
}

func (r *report) checkUpgrade(p path, u Upgrade) {
	if u.Trial() < MinTrialTimeout {
		r.value(p.to("trialTimeout"), "%s is %s, in which no node boots; give at least %s", p.to("trialTimeout"), u.TrialTimeout, MinTrialTimeout)
	}
}

func (r *report) checkImage(image string) {
	if strings.ContainsFunc(image, isLineBreaking) || strings.TrimSpace(image) != image {
		r.value(path{"image"}, "image cannot be %s; give a file or a registry reference, on one line", quote(image))
	}
}

// SetImage returns the file with another image. Comments and the encoding are kept.
func SetImage(data []byte, image string) ([]byte, error) {
	src, err := readForEdit(data)
	if err != nil {
		return nil, err
	}
	edited, err := src.set(path{"image"}, textNode(image))
	if err != nil {
		return nil, err
	}
	return unlessWorse(data, edited)
}
