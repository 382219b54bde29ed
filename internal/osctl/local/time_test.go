package local

import (
	"testing"

	"github.com/keelson-os/keelson/internal/osctl/cli"
)

func TestTimeFlags(t *testing.T) {
	inEmptyFolder(t, nil)
	for line, words := range map[string]string{
		"create d --rtc 1969-12-31":              "from 1970 to 2099",
		"create d --provider namespace --no-ntp": "--provider qemu",
		"power cp1 on --rtc yesterday":           "not a date",
		"power cp1 cut --rtc now":                `only with "on"`,
		"ntp maybe":                              "use on or off",
	} {
		expect(t, line, cli.ExitUsage, words)
	}
	o := newCreateOptions()
	o.workers, o.rtc, o.noNTP = 1, "1970-01-01T01:00:07+01:00", true
	if state, _, err := o.plan("/d"); err != nil || !state.NoNTP || state.Machines[0].RTC.Unix() != 7 || state.Machines[1].RTC.Unix() != 7 {
		t.Errorf("got %+v, %v", state, err)
	}
}
