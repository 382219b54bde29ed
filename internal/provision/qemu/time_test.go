package qemu

import (
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/provision"
)

func TestRTC(t *testing.T) {
	p := &provider{dir: provision.Dir(t.TempDir()), accel: TCG}
	if err := p.dir.Blank(provision.QEMU, "cp1", provision.Seed{ClaimCode: "code"}); err != nil {
		t.Fatal(err)
	}
	for rtc, want := range map[time.Time]string{{}: "", time.Unix(0, 0).In(time.FixedZone("", 3600)): "base=1970-01-01T00:00:00"} {
		args, err := p.args(provision.Machine{Name: "cp1", ID: 1, RTC: rtc})
		_, rest, _ := strings.Cut(strings.Join(args, " "), " -rtc ")
		if got, _, _ := strings.Cut(rest, " "); got != want || err != nil {
			t.Errorf("%s gives %q, %v", rtc, got, err)
		}
	}
}
