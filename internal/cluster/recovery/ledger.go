package recovery

import (
	"fmt"
	"strings"
	"time"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	ledgerKey = "/keelson/backup"
	// The pause after a failure doubles, from firstRetry up to lastRetry.
	firstRetry = 10 * time.Second
	lastRetry  = 15 * time.Minute
	// abandoned is when a backup that never reported is taken for lost with its node.
	abandoned = 30 * time.Minute
	// lateness is how long after its time a backup counts as overdue.
	lateness = time.Hour
)

// ledger is what the members share about the schedule.
type ledger struct {
	Version int `json:"version"`
	// Since is when the last good backup began, or else when the schedule did.
	Since time.Time `json:"since"`
	// Good is set once there is one.
	Good bool `json:"good,omitempty"`
	// Tried is when the last attempt began, or ended if it failed.
	Tried time.Time `json:"tried,omitzero"`
	// Running names the node whose attempt has not ended.
	Running  string `json:"running,omitempty"`
	Failures int    `json:"failures,omitempty"`
	Error    string `json:"error,omitempty"`
}

// due returns when the node should next make a backup, or zero for never.
func (l ledger) due(policy config.Backup, self string, now time.Time) time.Time {
	due := policy.Next(l.Since)
	switch {
	case due.IsZero():
	case l.Since.After(now.Add(lateness)), l.Tried.After(now.Add(lateness)):
		// A clock was far ahead, and must not stop the schedule until then.
		return now
	case l.Running != "" && l.Running != self:
		return l.Tried.Add(abandoned)
	case l.Failures > 0:
		return l.Tried.Add(min(firstRetry<<min(l.Failures-1, 10), lastRetry))
	}
	return due
}

func (l ledger) begun(self string, now time.Time) ledger {
	l.Running, l.Tried = self, now
	return l
}

func (l ledger) ended(err error, now time.Time) ledger {
	if err == nil {
		return ledger{Since: l.Tried, Good: true}
	}
	l.Running, l.Tried, l.Failures, l.Error = "", now, l.Failures+1, strings.ReplaceAll(err.Error(), "\n", "; ")
	if l.Since.After(now) {
		l.Since = now
	}
	return l
}

// notices are for osctl status.
func (l ledger) notices(policy config.Backup, now time.Time) (notices []string) {
	due := policy.Next(l.Since)
	if due.IsZero() {
		return nil
	}
	if l.Failures > 0 {
		notices = append(notices, fmt.Sprintf("The scheduled backup failed at %s, and is tried again: %s", l.Tried.UTC().Format(time.RFC3339), l.Error))
	}
	// With a schedule of minutes, an hour would be many backups too late.
	if now.Sub(due) > min(lateness, policy.Next(due).Sub(due)) {
		last := "there has been none"
		if l.Good {
			last = "the last good one is of " + l.Since.UTC().Format(time.RFC3339)
		}
		notices = append(notices, fmt.Sprintf("A backup is overdue since %s, and %s. Try: osctl backup create", due.Format(time.RFC3339), last))
	}
	return notices
}
