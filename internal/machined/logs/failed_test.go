package logs

import (
	"errors"
	"io"
	"path/filepath"
	"strings"
	"testing"
)

func TestTrialLogsStayApartUntilItPasses(t *testing.T) {
	s, dir := NewStore(t.TempDir()), t.TempDir()
	trial := filepath.Join(dir, "trial")
	write := func(err error, line string) {
		t.Helper()
		if _, writeErr := io.WriteString(s.Log("kubelet"), line); errors.Join(err, writeErr) != nil {
			t.Fatal(err, writeErr)
		}
	}
	write(s.keepIn(dir), "before\n")
	write(s.keepIn(trial), "first\nsecond\n")

	saved := map[string]string{"kubelet": "last\n", "init": "words\n"}
	var got strings.Builder
	err := errors.Join(streamFailed(trial, saved, "kubelet", 2, &got), streamFailed(trial, saved, "init", 0, &got))
	if err != nil || got.String() != "second\nlast\nwords\n" {
		t.Errorf("the failed boot left %q: %v", &got, err)
	}
	if err := streamFailed(trial, saved, "../kubelet", 0, &got); !errors.Is(err, ErrUnknown) {
		t.Errorf("got %v", err)
	}

	write(s.endTrial(trial, dir), "after\n")
	got.Reset()
	err = errors.Join(s.Stream(t.Context(), "kubelet", false, 0, &got), s.keepIn(""))
	if err != nil || got.String() != "before\nfirst\nsecond\nafter\n" || len(namesIn(trial)) > 0 {
		t.Errorf("the log is %q: %v", &got, err)
	}
}
