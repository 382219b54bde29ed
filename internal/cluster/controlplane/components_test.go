package controlplane

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func TestNodeMask(t *testing.T) {
	for pods, want := range map[string]int{"10.42.0.0/16": 24, "10.0.0.0/8": 24, "10.42.0.0/24": 26, "fd42::/48": 64, "fd42::/56": 64, "fd42::/64": 66} {
		if got := nodeMask(netip.MustParsePrefix(pods)); got != want {
			t.Errorf("%s: each node gets a /%d, want /%d", pods, got, want)
		}
	}
}

func TestOnlyALoneControlPlaneSkipsTheElection(t *testing.T) {
	for alone, want := range map[bool]string{true: "--leader-elect=false", false: "--leader-elect=true"} {
		in := inputs{alone: alone, settings: document.Settings{Network: config.DefaultNetwork()}}
		for _, spec := range []resources.Spec{controllerManagerSpec(in), must(schedulerSpec(in))} {
			if !slices.Contains(spec.Args, want) {
				t.Errorf("%v lacks %s", spec.Args, want)
			}
		}
	}
}
