package backup_test

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/backup"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

var someStored = rapid.Custom(func(t *rapid.T) backup.Stored {
	return backup.Stored{
		ClusterID: rapid.SampledFrom([]string{"c1", "c2"}).Draw(t, "cluster"), Node: rapid.SampledFrom([]string{"cp1", "a-b.c"}).Draw(t, "node"),
		Time: time.Date(2030, time.January, 1, rapid.IntRange(0, 50).Draw(t, "hour"), 0, 0, 0, time.UTC),
	}
})

func TestNames(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := someStored.Draw(t, "backup")
		if got, ok := backup.ParseName(want.Name(), 0); !ok || got != want {
			t.Fatalf("%s reads as %+v", want.Name(), got)
		}
	})
	for _, name := range []string{"../20300101T000000Z-a.backup", "c1/20301301T000000Z-a.backup", "x/c1/20300101T000000Z-a.backup", "c1/notes.txt"} {
		if _, ok := backup.ParseName(name, 0); ok {
			t.Errorf("%s passes for a backup", name)
		}
	}
}

func TestRetention(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		all := rapid.SliceOfNDistinct(someStored, 1, 20, backup.Stored.Name).Draw(t, "all")
		fresh := all[0]
		policy := config.Backup{Keep: new(rapid.IntRange(1, 6).Draw(t, "keep")), MaxAge: config.Duration(time.Duration(rapid.IntRange(0, 30).Draw(t, "age")) * time.Hour)}
		expired := backup.Expired(all, fresh, policy)
		tooOld := func(s backup.Stored) bool {
			return policy.MaxAge > 0 && fresh.Time.Sub(s.Time) > time.Duration(policy.MaxAge)
		}
		kept := slices.DeleteFunc(slices.Clone(all[1:]), func(s backup.Stored) bool { return s.ClusterID != fresh.ClusterID || slices.Contains(expired, s) })
		if len(kept) >= policy.Kept() || slices.ContainsFunc(kept, tooOld) {
			t.Fatalf("too many stay: %v", kept)
		}
		for _, s := range expired {
			olderStays := slices.ContainsFunc(kept, func(k backup.Stored) bool { return k.Time.Before(s.Time) })
			if s == fresh || s.ClusterID != fresh.ClusterID || olderStays || (!tooOld(s) && len(kept)+1 < policy.Kept()) {
				t.Fatalf("%s goes, and %v stay", s.Name(), kept)
			}
		}
	})
}
