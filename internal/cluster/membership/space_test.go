package membership

import (
	"slices"
	"testing"
)

const mib = 1 << 20

func TestSpace(t *testing.T) {
	for _, test := range []struct {
		size, inUse      int64
		fullness         int
		fragmented, room bool
	}{
		{3, 0, 0, false, true},
		{100, 90, 0, false, true},
		{100, 70, 0, true, true},
		{720, 700, 70, false, true},
		{890, 830, 85, true, true},
		{1001, 1000, 100, false, false},
	} {
		s := Space{Size: test.size * mib, InUse: test.inUse * mib, Quota: 1000 * mib}
		// The second member does not answer.
		if room := (Members{{Space: s}, {}}).HaveRoom(); s.Fullness() != test.fullness || s.Fragmented() != test.fragmented || room != test.room {
			t.Errorf("%+v: fullness %d, fragmented %t, room %t", test, s.Fullness(), s.Fragmented(), room)
		}
	}
}

// answering gives each member that is not dead a fragmented database.
func answering(text string) Members {
	ms := members(text)
	for i := range ms {
		if ms[i].Healthy {
			ms[i].Space = Space{Size: 100 * mib, Quota: 1000 * mib}
		}
	}
	return ms
}

func TestTheLeaderIsDefragmentedLast(t *testing.T) {
	ms := answering("a b c! d? e")
	ms[0].Leader = true
	if got := ms.ToDefragment(); !slices.Equal(got, []string{"b", "e", "a"}) {
		t.Errorf("got %v", got)
	}
}

func TestACorruptMemberGoesOnlyIfTheOthersAreAQuorum(t *testing.T) {
	for text, want := range map[string]bool{"a": false, "a b": false, "a b c?": false, "a b c": true, "a b c!": false, "a b c d e!": true, "a b c d! e!": false} {
		if got := answering(text).MayExpel(1); got != want {
			t.Errorf("%s: got %t", text, got)
		}
	}
}
