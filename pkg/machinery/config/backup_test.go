package config_test

import (
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

func TestBackupAndUpkeepFaults(t *testing.T) {
	for line, want := range map[string]string{
		`backup: {schedule: often}`:                           "5:20 give a cron line",
		`backup: {schedule: "@every 0s"}`:                     "5:20 give a cron line",
		`backup: {schedule: "0 0 30 2 *"}`:                    "5:20 give a cron line",
		`backup: {schedule: "TZ=UTC"}`:                        "5:20 give a cron line",
		`backup: {keep: 0}`:                                   "5:16 at least 1",
		`backup: {keep: many}`:                                "5:16 a whole number",
		`backup: {local: false}`:                              "5:17 would go nowhere",
		`backup: {s3: {region: a}}`:                           "5:10 has no bucket",
		`backup: {s3: {bucket: a/b}}`:                         `5:23 put any folder in "prefix"`,
		`backup: {s3: {bucket: abc, prefix: a/../b}}`:         "5:36 give folder names",
		`backup: {s3: {bucket: abc, endpoint: host}}`:         "5:38 must be http:// or https://",
		`backup: {s3: {bucket: abc, endpoint: "http://u@h"}}`: "5:38 must be http:// or https://",
		`backup: {s3: {bucket: abc, ca: ca.pem}}`:             "5:32 not its path",
		`backup: {schedule: "0 0 * * 7"}`:                     "5:20 Sunday is 0",
		`backup: {maxAge: 1h2d}`:                              "5:18 a length of time",
		`backup: {maxAge: 300000d}`:                           "5:18 a length of time",
		`upkeep: {defragmentEvery: 1ms}`:                      "5:27 at least 1s",
		`upkeep: {certificateLifetime: 5m}`:                   "5:31 give from 12m",
	} {
		t.Run(line, func(t *testing.T) { wantFaults(t, oneNode+line+"\n", want) })
	}
}

func TestTheNextBackup(t *testing.T) {
	last := time.Date(2030, time.March, 1, 12, 0, 0, 0, time.FixedZone("east", 3600))
	for schedule, want := range map[string]time.Time{
		"":            last.Add(6 * time.Hour),
		"@every 90s":  last.Add(90 * time.Second),
		"@every 1.5d": last.Add(36 * time.Hour),
		"30 2 * * *":  time.Date(2030, time.March, 2, 2, 30, 0, 0, time.UTC),
		"off":         {},
	} {
		if got := (config.Backup{Schedule: schedule}).Next(last); !got.Equal(want) {
			t.Errorf("%q: got %s, want %s", schedule, got, want)
		}
	}
}

func TestEditsOfTrustKeepComments(t *testing.T) {
	text := []byte("# Ours.\n" + oneNode + "trust:\n  # The team.\n  people:\n    ada: {role: admin, key: " + someKey + "}\n")
	other := strings.TrimSuffix(someKey, "B") + "C"
	text = must(config.SetMachineCAs(text, []string{someKey, other}))
	text = must(config.SetPerson(text, "ada+", config.Person{Role: config.AccessAdmin, Key: other}))
	trust := parse(t, string(must(config.RemovePerson(text, "ada")))).Trust
	if len(trust.MachineCAs) != 2 || len(trust.People) != 1 || trust.People["ada+"].Key != other || strings.Count(string(text), "#") != 2 {
		t.Errorf("got %+v from:\n%s", trust, text)
	}
}
