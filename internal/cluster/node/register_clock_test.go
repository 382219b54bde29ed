package node

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestARegistrationIsNeverInTheFuture(t *testing.T) {
	marker, now := filepath.Join(t.TempDir(), "marker"), time.Now().Truncate(time.Second)
	for at, kept := range map[time.Time]bool{now.Add(-time.Hour): true, now.Add(time.Hour): false} {
		if err := errors.Join(os.WriteFile(marker, nil, 0o600), os.Chtimes(marker, at, at)); err != nil {
			t.Fatal(err)
		}
		first, errFirst := markedAt(marker)
		again, errAgain := markedAt(marker)
		if err := errors.Join(errFirst, errAgain); err != nil || first.Equal(at) != kept || first.After(time.Now()) || !again.Equal(first) {
			t.Errorf("marked at %s: got %s and %s, %v", at, first, again, err)
		}
	}
}
