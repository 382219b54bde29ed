package kubelet

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestACertificateIsDiscardedOnlyOnceAnotherCASigns(t *testing.T) {
	old, fresh, dir := newAuthority(t), newAuthority(t), t.TempDir()
	pair, bundle := filepath.Join(dir, "pair"), filepath.Join(dir, "bundle")
	must(0, os.WriteFile(pair, old.issue("n1", 0), 0o600))
	oldPEM, freshPEM := must(os.ReadFile(old.file)), must(os.ReadFile(fresh.file))
	for phase, test := range map[string]struct {
		bundle []byte
		want   bool
	}{
		"trust":      {slices.Concat(oldPEM, freshPEM), false},
		"switch":     {slices.Concat(freshPEM, oldPEM), true},
		"unreadable": {nil, false},
	} {
		must(0, os.WriteFile(bundle, test.bundle, 0o600))
		if got := fromAnotherCA(pair, bundle); got != test.want {
			t.Errorf("%s: got %t", phase, got)
		}
	}
}
