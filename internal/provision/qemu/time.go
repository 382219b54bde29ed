package qemu

import "github.com/keelson-os/keelson/internal/provision"

// SetNTP implements provision.Timekeeper.
func (p *provider) SetNTP(on bool) { p.gateway.SetNTP(on) }

func rtcArgs(m provision.Machine) []string {
	if m.RTC.IsZero() {
		return nil
	}
	return []string{"-rtc", "base=" + m.RTC.UTC().Format("2006-01-02T15:04:05")}
}
