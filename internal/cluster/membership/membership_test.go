package membership

import (
	"strings"
	"testing"
	"time"
)

// members reads "a b! c?" as a healthy voter, a dead voter and a learner.
func members(text string) Members {
	var ms Members
	for i, word := range strings.Fields(text) {
		ms = append(ms, Member{
			ID: uint64(i + 1), Name: strings.TrimRight(word, "!?"),
			Learner: strings.Contains(word, "?"), Healthy: !strings.Contains(word, "!"), Started: !strings.HasSuffix(word, "?!"),
		})
	}
	return ms
}

func checkRefusal(t *testing.T, what string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || (err != nil && !strings.Contains(err.Error(), want)) {
		t.Errorf("%s: got %v, want %q", what, err, want)
	}
}

func TestWhoMayStopAndLeave(t *testing.T) {
	for _, c := range []struct{ members, stop, unavoidable, remove string }{
		{members: "a", remove: "last member"},
		{members: "a b?", remove: "last member"},
		{members: "a b", stop: "two members"},
		{members: "a b c"},
		{members: "a! b c"},
		{members: "a? b"},
		{members: "b c"},
		{members: "a b c!", stop: "1 of 3", unavoidable: "1 of 3", remove: "1 of 2 members answering (no answer from c)"},
		{members: "a b c d", remove: ""},
		{members: "a b c d!", stop: "2 of 4", unavoidable: "2 of 4"},
		{members: "a b c d e!"},
		{members: "a b c d! e!", stop: "2 of 5", unavoidable: "2 of 5", remove: "osctl remove d"},
	} {
		ms := members(c.members)
		checkRefusal(t, "stop a of "+c.members, ms.MayStop("a", false), c.stop)
		checkRefusal(t, "unavoidable stop of a of "+c.members, ms.MayStop("a", true), c.unavoidable)
		checkRefusal(t, "remove a of "+c.members, ms.MayRemove("a"), c.remove)
	}
}

func TestJoin(t *testing.T) {
	for text, want := range map[string]Step{"b": Add, "b c?": Wait, "b a?!": Resume, "b a?": Remove, "a! b c": Remove, "b c! d": Add} {
		if got, _ := members(text).Join("a"); got != want {
			t.Errorf("a joins %s: step %d, want %d", text, got, want)
		}
	}
}

func TestFounding(t *testing.T) {
	blank := Answer{Name: "b", Etcd: true, Answered: true}
	for name, c := range map[string]struct {
		founder string
		others  []Answer
		awaited string
	}{
		"alone":                     {"a", nil, ""},
		"all consent":               {"a", []Answer{blank}, ""},
		"a silent control plane":    {"a", []Answer{blank, {Name: "c"}}, ""},
		"a silent etcd node":        {"a", []Answer{blank, {Name: "c", Etcd: true}}, "c to answer"},
		"a control plane remembers": {"a", []Answer{blank, {Name: "c", Answered: true, Remembers: true}}, "that c belongs to"},
		"two founders":              {"a", []Answer{{Name: "b", Etcd: true, Answered: true, Founder: true}}, "choose one founder"},
		"another founder":           {"b", []Answer{blank}, "b to found"},
		"no founder":                {"", []Answer{blank}, "a server of the cluster"},
	} {
		may, awaited := MayFound("a", c.founder, c.others)
		if may != (c.awaited == "") || !strings.Contains(awaited, c.awaited) {
			t.Errorf("%s: got %v, %q; want %q", name, may, awaited, c.awaited)
		}
	}
}

func TestReview(t *testing.T) {
	type look struct {
		second          int
		learner, leader uint64
		want            Step
	}
	for name, looks := range map[string][]look{
		"caught up at once":            {{0, 9, 9, Promote}},
		"one look behind a busy log":   {{0, 5, 100, Wait}, {1, 100, 200, Promote}},
		"slow but moving":              {{0, 1, 99, Wait}, {25, 2, 99, Wait}, {50, 3, 99, Wait}, {75, 99, 99, Promote}},
		"never started":                {{0, 0, 9, Wait}, {30, 0, 9, Wait}, {31, 0, 9, Remove}},
		"stalls on the way, answering": {{0, 1, 99, Wait}, {10, 5, 99, Wait}, {41, 5, 99, Remove}},
	} {
		var progress Progress
		for _, l := range looks {
			var got Step
			learner := Member{ID: 7, Learner: true, Healthy: l.learner > 0, Applied: l.learner}
			if got, progress = progress.Review(learner, l.leader, time.Unix(int64(l.second), 0), 30*time.Second); got != l.want {
				t.Errorf("%s, at %d s: step %d, want %d", name, l.second, got, l.want)
			}
		}
	}
}
