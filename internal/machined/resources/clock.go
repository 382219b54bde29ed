package resources

import "github.com/keelson-os/keelson/internal/machined/graph"

// ClockTrust changes whenever the date has jumped.
type ClockTrust struct {
	// Synced means that an NTP server has set the clock in this boot.
	Synced bool `json:"synced"`
	// Steps counts NTP's jumps in this boot, and Rewinds those that went back by more than a minute.
	Steps   int `json:"steps"`
	Rewinds int `json:"rewinds"`
}

// TrustedClock exists once the date is fit to go into certificates. It never
// exists in namespaces, whose clock is the host's.
var TrustedClock = graph.Kind[ClockTrust]{Name: "trustedclocks", Awaited: "the clock to be set"}
