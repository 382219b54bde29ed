package boot

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/layout"
)

func TestOverdueTrialSaysWhatMachinedDid(t *testing.T) {
	file := filepath.Join(t.TempDir(), "waits")
	expect := func(after time.Duration, want string) {
		t.Helper()
		if got := overdue(time.Minute, file, time.Now().Add(after)); got != "it was not healthy within 1m0s, and "+want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	expect(0, "machined hung or never started")
	if err := os.WriteFile(file, []byte("the kubelet"), 0o600); err != nil {
		t.Fatal(err)
	}
	expect(0, "was waiting for the kubelet")
	expect(time.Hour, "machined hung or kept exiting while waiting for the kubelet")
}

func TestLastWordsAreBoundedAndHoldNoClaimCode(t *testing.T) {
	dir, console := t.TempDir(), &consoles{}
	for i := range keptLog / 4 {
		say(console, "line %d", i)
	}
	_, _ = fmt.Fprintln(console, "keelson: claim code: SECRET")
	if err := os.WriteFile(filepath.Join(dir, "machined.log"), []byte(strings.Repeat("x", keptLog)+"end"), 0o600); err != nil {
		t.Fatal(err)
	}
	logs := lastWords(console, "a reason", dir)
	own := logs["init"]
	if len(own) > keptLog+100 || !strings.HasPrefix(own, "init: line ") || !strings.HasSuffix(own, "a reason\n") || strings.Contains(own, "SECRET") {
		t.Errorf("init's log has %d bytes, and ends in %q", len(own), own[len(own)-100:])
	}
	if got := logs["machined"]; len(got) != keptLog || !strings.HasSuffix(got, "end") {
		t.Errorf("machined's log has %d bytes", len(got))
	}
}

func TestFailedBootDoesNotWaitOutAHungMachined(t *testing.T) {
	s := supervise(t, time.Hour, `trap "" TERM; echo up; exec sleep 5`)
	s.expect("up")
	s.signals.power <- syscall.SIGINT
	s.expect("shutting down")
	close(s.signals.hurry)
	s.expect("going on without it")
	s.expectResult(layout.PowerReboot)
}
