package command_test

import (
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/osctl/cli"
)

// The lab's machines have no doctor service, like those of an older release.
func TestDoctorNamesTheNodesThatItCannotExamine(t *testing.T) {
	l := newLab(t, "cp1", "w1", "w2")
	l.ok("apply-config", "-n", "cp1,w1")
	l.machines["w1"].stop()
	began := time.Now()
	run := l.start("doctor").exits(cli.ExitFailure)
	if took := time.Since(began); took > 5*time.Second {
		t.Errorf("it took %s", took)
	}
	contains(t, run.stdout.String(),
		"1. contact (error): w1 Cause: w1 is down: no answer at 10.5.0.12", "osctl remove w1",
		"2. contact (error): w2 Cause: The node is blank", "osctl apply-config -n w2",
		"3. version (warning): cp1 Cause: The node runs v1.2.3, which is too old to be examined")
	contains(t, run.stderr.String(), "first on w1")
	contains(t, l.start("doctor", "-o", "json").exits(cli.ExitFailure).stdout.String(),
		`{ "findings": [ { "check": "contact", "severity": "error", "nodes": [ "w1" ], "cause": "w1 is down`, `"command": "osctl remove w1"`)
	contains(t, l.fails("doctor", "--timeout", "1ns"), "timed out after 1ns")
}
