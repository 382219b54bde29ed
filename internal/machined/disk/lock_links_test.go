package disk

import (
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func TestLinksOnTrialStayOffMeta(t *testing.T) {
	defer func(path string) { lockFile.Path = path }(lockFile.Path)
	lockFile.Path = filepath.Join(t.TempDir(), "lock.json")
	if err := lockFile.Save(&lock{}); err != nil {
		t.Fatal(err)
	}
	source, write := graphtest.Source(resources.Config)
	source.Outputs = append(source.Outputs, resources.Volume)
	g, _ := graphtest.Run(t, source, lockController())
	withMTU := func(mtu int) *document.Settings {
		return &document.Settings{Spec: config.Node{Links: config.Links{"lan": {MTU: mtu}}}}
	}
	for _, cfg := range []*document.Config{{Settings: *withMTU(9000), Fallback: withMTU(1500)}, {Settings: *withMTU(9000)}} {
		write(func(tx *graph.Tx) {
			resources.Volume.SetID(tx, layout.PartitionMeta, resources.VolumeStatus{})
			resources.Config.Set(tx, cfg)
		})
		graphtest.Await(t, g, "the lock to be written", g.Settled)
		want := map[bool]int{true: 1500, false: 9000}[cfg.Fallback != nil]
		if l, err := lockFile.Load(); err != nil || l.Links["lan"].MTU != want {
			t.Errorf("META has %+v, %v; want the MTU %d", l, err, want)
		}
	}
}
