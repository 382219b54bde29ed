package config

import (
	"net"
	"slices"
	"strconv"
	"strings"
)

// MaxTimeServers is how many NTP servers a node asks.
const MaxTimeServers = 8

// Time says how a node sets its clock.
type Time struct {
	// Servers are up to eight NTP servers, each a host with an optional port. They replace those from DHCP.
	Servers []string `json:"servers,omitzero"`
	// Sync says when the node waits for NTP. The default is auto.
	Sync TimeSync `json:"sync,omitempty"`
}

// TimeSync says when a node waits for NTP before it issues certificates.
type TimeSync string

// The ways to wait for NTP.
const (
	// SyncAuto waits only if the machine's clock cannot be right.
	SyncAuto TimeSync = "auto"
	// SyncRequired waits at every boot.
	SyncRequired TimeSync = "required"
	// SyncOptional never waits.
	SyncOptional TimeSync = "optional"
	// SyncOff never waits, and asks no server.
	SyncOff TimeSync = "off"
)

func (r *report) checkTime(p path, t Time) {
	if t.Sync != "" {
		oneOf(r, p.to("sync"), t.Sync, SyncAuto, SyncRequired, SyncOptional, SyncOff)
	}
	p = p.to("servers")
	if len(t.Servers) > MaxTimeServers {
		r.value(p, "%s has %d servers, but a node asks only %d; remove the others", p, len(t.Servers), MaxTimeServers)
		return
	}
	for i, server := range t.Servers {
		if problem := hostPortProblem(server); problem != "" {
			r.value(p.item(i), "time server %s %s", quote(server), problem)
		} else if slices.Contains(t.Servers[:i], server) {
			r.value(p.item(i), "time server %s is repeated in %s; keep one of them", quote(server), p)
		}
	}
}

// hostPortProblem is hostProblem for a host that may have a port.
func hostPortProblem(text string) string {
	if strings.Contains(text, "://") {
		return "is a URL; give only the host, with a port if need be"
	}
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		return hostProblem(text)
	}
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
		return "has no valid port; use one from 1 to 65535"
	}
	return hostProblem(host)
}
