package supervisor

import (
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/provision"
)

type fakeTimekeeper struct {
	*fakeProvider
	silent atomic.Bool
}

func (p *fakeTimekeeper) SetNTP(on bool) { p.silent.Store(!on) }

func TestClocksAndNTPLast(t *testing.T) {
	p := &fakeTimekeeper{fakeProvider: &fakeProvider{started: make(chan fakeMachine, 10)}}
	f := fixture{p.fakeProvider, t, provision.Dir(t.TempDir()), &provision.State{Provider: provision.QEMU}}
	if err := os.Mkdir(f.dir.Machines(), 0o700); err != nil {
		t.Fatal(err)
	}
	if _, err := serve(t.Context(), f.dir, f.state, p); err != nil {
		t.Fatal(err)
	}
	f.do(Request{Op: OpAdd, Name: "cp1"})
	for _, step := range []struct {
		rtc *time.Time
		ntp Op
		// want is the year of the machine's clock, which is 1 if it has none of its own.
		want int
	}{{new(time.Unix(0, 0).UTC()), OpNTPOff, 1970}, {nil, OpNTPOff, 1970}, {new(time.Time), OpNTPOn, 1}} {
		f.do(Request{Op: OpCut, Name: "cp1"})
		f.do(Request{Op: OpOn, Name: "cp1", RTC: step.rtc})
		f.do(Request{Op: step.ntp})
		s, err := provision.Load(f.dir)
		if err != nil || s.Machines[0].RTC.Year() != step.want || s.NoNTP != (step.ntp == OpNTPOff) || p.silent.Load() != s.NoNTP {
			t.Fatalf("after %+v, the state is %+v, %v", step, s, err)
		}
	}
	if _, err := Call(t.Context(), f.dir, Request{Op: OpOn, Name: "cp1", RTC: new(time.Time)}); err == nil || !strings.Contains(err.Error(), "cp1 is on") {
		t.Errorf("a new date for a running machine gives %v", err)
	}
}

func TestNamespacesHaveNoClocks(t *testing.T) {
	f := start(t, "cp1")
	for _, r := range []Request{{Op: OpNTPOff}, {Op: OpOn, Name: "cp1", RTC: new(time.Time)}} {
		if _, err := Call(t.Context(), f.dir, r); err == nil || err.Error() != errHostClock.Error() {
			t.Errorf("%+v gives %v", r, err)
		}
	}
}
