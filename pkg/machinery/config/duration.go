package config

import (
	"errors"
	"strings"
	"time"
)

// Duration is a positive length of time that is written like 90s, 1h30m or 30d.
type Duration time.Duration

// String writes it as time.Duration does.
func (d Duration) String() string { return time.Duration(d).String() }

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := parseDuration(string(text))
	if err != nil {
		return err
	}
	if parsed <= 0 {
		return errors.New("a length of time must be positive")
	}
	*d = Duration(parsed)
	return nil
}

// parseDuration also takes a number of days, though not mixed with other units.
func parseDuration(text string) (time.Duration, error) {
	days, ok := strings.CutSuffix(text, "d")
	if !ok || strings.Trim(days, "0123456789.") != "" {
		return time.ParseDuration(text)
	}
	hours, err := time.ParseDuration(days + "h")
	if err == nil && hours*24/24 != hours {
		return 0, errors.New("that is too many days")
	}
	return hours * 24, err
}
