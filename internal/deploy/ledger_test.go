package deploy

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/deploy/handover"
)

func TestOnlyTheNewestDeclarationsAreFollowed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// Each revision has one content, which may be that of an earlier one.
		digests := rapid.SliceOfN(rapid.SampledFrom([]string{"", "a", "b"}), 5, 5).Draw(t, "digests")
		var s state
		newest := 0
		for _, i := range rapid.SliceOf(rapid.IntRange(0, 4)).Draw(t, "offers") {
			c := claim{Revision: uint64(i + 1), Digest: digests[i]}
			s.offer(c)
			if newest = max(newest, i); s.admits(c) != (digests[i] == digests[newest]) || s.Revision != uint64(newest+1) {
				t.Fatalf("after %+v the ledger has %+v", c, s.claim)
			}
			s.Tried = true
			if s.offer(c); !s.Tried {
				t.Fatalf("offering %+v again asks for another pass", c)
			}
		}
	})
}

func TestAnOlderSecretIsNotPutBack(t *testing.T) {
	s := state{claim: claim{3, "a", 1}}
	s.offer(claim{2, "a", 2})
	if s.offer(claim{4, "a", 1}); s.claim != (claim{3, "a", 2}) || s.admits(claim{4, "a", 1}) {
		t.Errorf("the ledger has %+v", s.claim)
	}
}

func TestWhenAPassIsDue(t *testing.T) {
	now, s := time.Unix(1e9, 0), state{claim: claim{Digest: "a"}}
	for _, want := range []time.Duration{firstRetry, time.Minute, 2 * time.Minute, 4 * time.Minute, longestRetry, longestRetry} {
		if s.conclude(now, handover.Outcome{Tried: true, Failures: []string{"a"}}); s.due(now.Add(want-1), false) || !s.due(now.Add(want), false) {
			t.Errorf("after %d failures the next try is in %s, want %s", s.Failed, s.Next.Sub(now), want)
		}
	}
	if s.conclude(now, handover.Outcome{Tried: true, Held: true}); s.due(now, true) || !s.due(now, false) || !s.due(now.Add(resync), true) || !s.due(now.Add(-time.Hour), true) {
		t.Errorf("after a pass on trial: %+v", s)
	}
	s.Digest = ""
	if s.conclude(now, handover.Outcome{Tried: true}); s.due(now.Add(time.Hour), false) {
		t.Error("a pass is due with nothing declared")
	}
}

func TestALedgerThatCannotBeReadIsLeftAlone(t *testing.T) {
	for text, want := range map[string]string{`{"version": 2}`: "newer release", `{"vers`: "damaged"} {
		maps := fake.NewClientset(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "a"}, Data: map[string]string{ledgerKey: text}}).CoreV1().ConfigMaps("a")
		_, err := (&ledger{maps: maps}).update(t.Context(), func(s *state) error { s.offer(claim{Revision: 9}); return nil })
		if stored, _ := maps.Get(t.Context(), name, metav1.GetOptions{}); err == nil || !strings.Contains(err.Error(), want) || stored.Data[ledgerKey] != text {
			t.Errorf("%s gives %v, and becomes %s", text, err, stored.Data)
		}
	}
}
