package recovery

import (
	"errors"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

var noon = time.Date(2030, time.January, 1, 12, 0, 0, 0, time.UTC)

func TestWhenABackupIsDueAndWhatStatusSays(t *testing.T) {
	good := ledger{Since: noon.Add(-time.Hour), Good: true}
	failed := good.begun("a", noon).ended(errors.New("the bucket\nis away"), noon)
	for name, test := range map[string]struct {
		ledger   ledger
		schedule string
		due      time.Time
		notice   string
	}{
		"on time":              {good, "", noon.Add(5 * time.Hour), ""},
		"off":                  {failed, "off", time.Time{}, ""},
		"overdue":              {good, "@every 10m", noon.Add(-50 * time.Minute), "overdue since 2030-01-01T11:10:00Z, and the last good one is of 2030-01-01T11:00:00Z"},
		"never made":           {ledger{Since: noon.Add(-8 * time.Hour)}, "", noon.Add(-2 * time.Hour), "there has been none"},
		"failed":               {failed, "", noon.Add(firstRetry), "is tried again: the bucket; is away"},
		"failed twice":         {failed.ended(errors.New("away"), noon), "", noon.Add(2 * firstRetry), "away"},
		"mended":               {failed.begun("a", noon).ended(nil, noon), "", noon.Add(6 * time.Hour), ""},
		"under way elsewhere":  {good.begun("b", noon), "@every 1h", noon.Add(abandoned), ""},
		"cut off on this node": {good.begun("a", noon), "@every 1h", noon, ""},
		"a clock was ahead":    {ledger{Since: noon.AddDate(9, 0, 0)}, "", noon, ""},
	} {
		policy := config.Backup{Schedule: test.schedule}
		due, notices := test.ledger.due(policy, "a", noon), strings.Join(test.ledger.notices(policy, noon), "\n")
		if !due.Equal(test.due) || !strings.Contains(notices, test.notice) || (test.notice == "") != (notices == "") {
			t.Errorf("%s: due at %s, with the notices %q", name, due, notices)
		}
	}
}

func TestNoHistoryStopsTheSchedule(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l, now, policy := ledger{Since: noon}, noon, config.Backup{Schedule: "@every 1h"}
		for range rapid.IntRange(1, 80).Draw(t, "attempts") {
			now = now.Add(time.Duration(rapid.IntRange(-1000, 1000).Draw(t, "jump")) * time.Hour)
			switch l = l.begun("b", now); rapid.SampledFrom([]string{"fails", "fails", "succeeds", "vanishes"}).Draw(t, "outcome") {
			case "fails":
				l = l.ended(errors.New("away"), now)
			case "succeeds":
				l = l.ended(nil, now)
			}
			later := now.Add(time.Duration(rapid.IntRange(-1000, 1).Draw(t, "later")) * time.Hour)
			if due := l.due(policy, "a", later); due.IsZero() || due.Sub(later) > time.Hour+lateness {
				t.Fatalf("at %s the next is due at %s: %+v", later, due, l)
			}
		}
	})
}
