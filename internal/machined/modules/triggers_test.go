package modules

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestParseTriggers(t *testing.T) {
	got := parseTriggers("# Device nodes to trigger on-demand module loading.\nloop loop-control c10:237\ntun net/tun c10:200\n")
	if want := []trigger{{"loop-control", unix.Mkdev(10, 237)}, {"net/tun", unix.Mkdev(10, 200)}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
