package clock

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	day  = 24 * time.Hour
	year = 365 * day
	ms   = time.Millisecond
)

var built = time.Date(2026, time.June, 1, 0, 0, 0, 0, time.UTC)

func TestJudge(t *testing.T) {
	for name, c := range map[string]struct {
		now            time.Time
		moved, doubted bool
	}{
		"at the bound":        {built, false, false},
		"years in a cupboard": {built.Add(10 * year), false, false},
		"in local time":       {built.Add(-12 * time.Hour), true, false},
		"stopped":             {built.Add(-2 * day), true, true},
		"1970":                {time.Unix(0, 0), true, true},
		"1970, read as 2070":  {time.Unix(0, 0).AddDate(100, 0, 0), true, true},
	} {
		move, doubted := judge(c.now, built)
		if doubted != c.doubted || (move != 0) != c.moved || c.moved && !c.now.Add(move).Equal(built) {
			t.Errorf("%s: moved by %s, doubted %t", name, move, doubted)
		}
	}
}

func TestTrusted(t *testing.T) {
	boots := []boot{{}, {Bounded: true}, {Bounded: true, Doubted: true}, {Doubted: true, ClockTrust: resources.ClockTrust{Synced: true}}}
	for mode, want := range map[config.TimeSync][]bool{
		"":                  {false, true, false, true},
		config.SyncAuto:     {false, true, false, true},
		config.SyncRequired: {false, false, false, true},
		config.SyncOptional: {false, true, true, true},
		config.SyncOff:      {false, true, true, true},
	} {
		for i, b := range boots {
			if trusted(mode, b) != want[i] {
				t.Errorf("%q with %+v: want %t", mode, b, want[i])
			}
		}
	}
}

func TestSources(t *testing.T) {
	offered := []netip.Addr{netip.MustParseAddr("192.0.2.1")}
	for _, c := range []struct {
		time    config.Time
		offered []netip.Addr
		want    []string
	}{
		{config.Time{Servers: []string{"a"}}, offered, []string{"a"}},
		{config.Time{}, offered, []string{"192.0.2.1"}},
		{config.Time{Servers: []string{}}, nil, []string{defaultServer}},
		{config.Time{Servers: []string{"a"}, Sync: config.SyncOff}, offered, nil},
	} {
		if got, _ := sources(c.time, c.offered); !slices.Equal(got, c.want) {
			t.Errorf("%+v, %v: got %v", c.time, c.offered, got)
		}
	}
}

func TestAMinorityNeverSetsTheClock(t *testing.T) {
	span := func(t *rapid.T, low, high time.Duration) time.Duration {
		return time.Duration(rapid.Int64Range(int64(low), int64(high)).Draw(t, "span"))
	}
	rapid.Check(t, func(t *rapid.T) {
		truth, wrong := span(t, -50*year, 50*year), rapid.IntRange(0, 3).Draw(t, "wrong")
		var offsets []offset
		for range wrong + 1 {
			delay := span(t, 0, answerTimeout)
			offsets = append(offsets, offset{"right", truth + span(t, -delay/2, delay/2), delay})
		}
		for range wrong {
			sign := rapid.SampledFrom([]time.Duration{-1, 1}).Draw(t, "sign")
			offsets = append(offsets, offset{"wrong", truth + sign*span(t, 10*time.Second, 50*year), span(t, 0, answerTimeout)})
		}
		got := choose(rapid.Permutation(offsets).Draw(t, "order"))
		if got.server != "right" || slices.ContainsFunc(offsets[:wrong+1], func(o offset) bool { return o.delay < got.delay }) {
			t.Fatalf("chose %+v of %+v", got, offsets)
		}
	})
}

func TestTheClockBreaksATie(t *testing.T) {
	if got := choose([]offset{{"far", year, ms}, {"near", time.Second, 90 * ms}}); got.server != "near" {
		t.Errorf("chose %+v", got)
	}
}

func TestCorrection(t *testing.T) {
	for name, c := range map[string]struct {
		o           offset
		synced      bool
		unconfirmed *offset
		want        action
	}{
		"close":           {offset{ahead: -400 * ms}, false, nil, slew},
		"the first time":  {offset{ahead: -600 * ms}, false, nil, step},
		"a slow answer":   {offset{ahead: 900 * ms, delay: 1800 * ms}, true, nil, slew},
		"a surprise":      {offset{ahead: year}, true, nil, confirm},
		"another":         {offset{ahead: year}, true, &offset{ahead: day}, confirm},
		"the same twice":  {offset{ahead: year}, true, &offset{ahead: year + ms}, step},
		"one that passed": {offset{ahead: ms}, true, &offset{ahead: year}, slew},
	} {
		if got := correction(c.o, c.synced, c.unconfirmed); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func TestPollsGrowRareWhileTheClockIsSteady(t *testing.T) {
	var poll time.Duration
	var got []time.Duration
	for _, off := range []time.Duration{0, ms, -ms, 0, 0, 0, -100 * ms} {
		poll = nextPoll(poll, off)
		got = append(got, poll/time.Second)
	}
	if !slices.Equal(got, []time.Duration{64, 128, 256, 512, 1024, 1024, 64}) {
		t.Errorf("got %d", got)
	}
}

func TestKernelRequests(t *testing.T) {
	if got := stepRequest(-1250 * ms); got.Time != (unix.Timeval{Sec: -2, Usec: 750_000_000}) || got.Modes&unix.ADJ_STATUS != 0 {
		t.Errorf("a step back is %+v", got)
	}
	if got := slewRequest(offset{ahead: -time.Second}, shortPoll); got.Offset != -500_000_000 || got.Constant != 2 || got.Status&unix.STA_UNSYNC != 0 {
		t.Errorf("a slew is %+v", got)
	}
}
