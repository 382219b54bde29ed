package config

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

func workerBundle(settings document.Envelope) []byte {
	key, cert, err := identity.IssueNode(machineCA, "id", "w1", worker)
	secrets := must(document.Sign(document.Secrets{Header: header("w1", 1), APIKey: key, APICertificate: must(cert, err)}, ada))
	return must(json.Marshal(document.Bundle{Version: document.FormatVersion, Trust: trust(1, ada), Secrets: secrets, Settings: settings}))
}

// running is one boot of a store.
type running struct {
	t     *testing.T
	graph *graph.Graph
	do    func(func(*graph.Tx))
}

func run(t *testing.T, meta, state string, seed []byte) running {
	source, do := graphtest.Source(resources.Offer)
	source.Outputs = append(source.Outputs, resources.Volume, resources.Modules)
	store := NewStore(func(name string) ([]byte, error) { return map[string][]byte{layout.SeedBundle: seed}[name], nil })
	g, _ := graphtest.Run(t, append(store.Controllers(), source)...)
	do(func(tx *graph.Tx) {
		resources.Volume.SetID(tx, layout.PartitionMeta, resources.VolumeStatus{Path: meta})
		resources.Volume.SetID(tx, layout.PartitionState, resources.VolumeStatus{Path: state})
		resources.Modules.Set(tx, struct{}{})
	})
	return running{t, g, do}
}

// offer expects the generation, which is 0 on a blank node, and words of what the node waits for.
func (r running) offer(offer resources.OfferStatus, generation uint64, words string) {
	r.t.Helper()
	r.do(func(tx *graph.Tx) { resources.Offer.Set(tx, offer) })
	graphtest.Await(r.t, r.graph, "the store to decide", r.graph.Settled)
	settings, _ := resources.Settings.Get(r.graph)
	_, blank := resources.ClaimCode.Get(r.graph)
	var reason string
	for _, w := range r.graph.Waiting() {
		reason += w.Reason
	}
	if settings.Generation != generation || blank != (generation == 0) || !strings.Contains(reason, words) || (reason == "") != (words == "") {
		r.t.Fatalf("the node has generation %d and waits for %q; want %d and %q", settings.Generation, reason, generation, words)
	}
}

func onDisc(bundle []byte) resources.OfferStatus {
	return resources.OfferStatus{Bundle: bundle, Source: "sr0"}
}

func TestVolumeConfiguresABlankNodeOnce(t *testing.T) {
	meta, state := t.TempDir(), t.TempDir()
	first, second := onDisc(workerBundle(settings(1, ada))), onDisc(workerBundle(settings(2, ada)))
	node := run(t, meta, state, nil)
	node.offer(resources.OfferStatus{Problem: "it is foreign"}, 0, "as it is foreign")
	node.offer(onDisc(workerBundle(settings(1, bob))), 0, "the one on sr0 was refused")
	node.offer(first, 1, "")
	node.offer(second, 1, "")

	rebooted := run(t, meta, state, nil)
	rebooted.offer(second, 1, "")

	reset := run(t, meta, t.TempDir(), nil)
	reset.offer(first, 0, "reset since it applied the one on sr0")
	reset.offer(second, 2, "")
}

func TestVolumeReplacesNeitherASeedNorARefusedConfig(t *testing.T) {
	meta, seed, disc := t.TempDir(), workerBundle(settings(1, ada)), onDisc(workerBundle(settings(2, ada)))
	run(t, meta, t.TempDir(), seed).offer(disc, 1, "")
	run(t, meta, t.TempDir(), seed).offer(disc, 0, "reset since it applied the seeded one")

	state := t.TempDir()
	must(0, os.WriteFile(bundlePath(state), []byte("damaged"), 0o600))
	run(t, t.TempDir(), state, nil).offer(disc, 0, "the stored one was refused")
}
