package etcd

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/internal/machined/resources"
)

func TestOnlyExitsOverItsFilesAreDamage(t *testing.T) {
	for words, want := range map[string]bool{
		"exit status 1: failed to read WAL, cannot be repaired: walpb: crc mismatch": true,
		"exit status 2: panic: freepages: failed to get all reachable pages":         true,
		"exit status 1: failed to create WAL: no space left on device":               false,
		"exit status 2: flag provided but not defined: -snapshot-cuont":              false,
		"exit status 1: listen tcp: address already in use":                          false,
		"signal: killed": false,
	} {
		if got := Damaged(resources.Status{Exits: damageExits, LastExit: words}); got != want {
			t.Errorf("%s: got %t", words, got)
		}
		if Damaged(resources.Status{Exits: damageExits - 1, LastExit: words}) {
			t.Errorf("%s: it is given up on too soon", words)
		}
	}
}

func TestTheQuotaLeavesRoomToDefragment(t *testing.T) {
	for partition, want := range map[uint64]uint64{0: defaultQuota, 1 << 30: 288 << 20, 8 << 30: defaultQuota} {
		if got := quotaFor(partition); got != want {
			t.Errorf("%d MiB: got %d MiB", partition>>20, got>>20)
		}
	}
}

func TestEarlierMembersMoveOnlyIfTheyCrowdThePartition(t *testing.T) {
	from, to := t.TempDir(), filepath.Join(t.TempDir(), "aside")
	const db = "old/member/snap/db"
	// The second folder is what a power cut left of an earlier attempt.
	if err := errors.Join(os.MkdirAll(filepath.Dir(filepath.Join(from, db)), 0o700), os.WriteFile(filepath.Join(from, db), []byte("data"), 0o600),
		os.MkdirAll(filepath.Join(to, "old.incomplete", "member", "snap", "db"), 0o700)); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		allowed   int64
		has, lack string
	}{{4, from, to}, {3, to, from}, {0, to, from}} {
		err := moveAside(from, to, step.allowed)
		data, _ := os.ReadFile(filepath.Join(step.has, db))
		if _, gone := os.Stat(filepath.Join(step.lack, "old")); err != nil || string(data) != "data" || gone == nil {
			t.Fatalf("with %d bytes allowed: %q in the right place, %v in the other, %v", step.allowed, data, gone, err)
		}
	}
}
