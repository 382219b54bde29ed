package config

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/secure-systems-lab/go-securesystemslib/dsse"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

var ada, bob, machineCA = newKey(1), newKey(2), newKey(3)

func newKey(seed byte) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize))
}

func line(key ed25519.PrivateKey) string {
	return identity.FormatPublicKey(ed25519.PublicKey(key[ed25519.SeedSize:]))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func header(node string, generation uint64) document.Header {
	return document.Header{Version: document.FormatVersion, Cluster: "lab", TrustID: "id", Node: node, Generation: generation}
}

func trust(generation uint64, admins ...ed25519.PrivateKey) document.Envelope {
	doc := document.Trust{Header: header("", generation), Epoch: 1, MachineCAs: []string{line(machineCA)}, People: map[string]config.Person{}}
	for _, key := range admins {
		doc.People[line(key)] = config.Person{Role: config.AccessAdmin, Key: line(key)}
	}
	return must(document.Sign(doc, ada))
}

var worker = config.Roles{config.RoleWorker}

func settings(generation uint64, by ed25519.PrivateKey) document.Envelope {
	return must(document.Sign(document.Settings{Header: header("w1", generation), Network: config.DefaultNetwork(), Spec: config.Node{Roles: worker}}, by))
}

// tooNew returns settings with a field of a later release.
func tooNew(generation uint64) document.Envelope {
	var envelope dsse.Envelope
	must(0, json.Unmarshal(settings(generation, ada), &envelope))
	payload := bytes.Replace(must(envelope.DecodeB64Payload()), []byte("{"), []byte(`{"novelty":1,`), 1)
	envelope.Payload = base64.StdEncoding.EncodeToString(payload)
	envelope.Signatures[0].Sig = base64.StdEncoding.EncodeToString(ed25519.Sign(ada, dsse.PAE(envelope.PayloadType, payload)))
	return must(json.Marshal(envelope))
}

func boot(dir string) *Store {
	s := NewStore(func(string) ([]byte, error) { return nil, nil })
	must(0, s.open(nil, dir))
	return s
}

// rolledBack returns a node that accepted settings from bob, and then had a later
// release store newer ones with the given trust.
func rolledBack(t *testing.T, today document.Envelope) (dir string) {
	dir = t.TempDir()
	key, cert, err := identity.IssueNode(machineCA, "id", "w1", worker)
	secrets := must(document.Sign(document.Secrets{Header: header("w1", 1), APIKey: key, APICertificate: must(cert, err)}, ada))
	bundle := document.Bundle{Version: document.FormatVersion, Trust: trust(1, ada, bob), Secrets: secrets, Settings: settings(1, bob)}
	must(0, boot(dir).save(dir, must(document.Open(bundle))))
	bundle.Trust, bundle.Settings = today, tooNew(2)
	must(0, os.WriteFile(bundlePath(dir), must(json.Marshal(bundle)), 0o600))
	return dir
}

func expect(t *testing.T, s *Store, trust, settings uint64, notice string) {
	t.Helper()
	if s.current == nil {
		t.Fatalf("the node is blank: %v", s.unusable)
	}
	got := strings.Join(s.Notices(), "")
	if s.current.Trust.Generation != trust || s.current.Settings.Generation != settings || !strings.Contains(got, notice) || (got == "") != (notice == "") {
		t.Errorf("the node has trust %d and settings %d, and says %q", s.current.Trust.Generation, s.current.Settings.Generation, got)
	}
}

func TestRollbackRunsTheLastSettingsWithTodaysTrust(t *testing.T) {
	dir := rolledBack(t, trust(2, ada, bob))
	s := boot(dir)
	expect(t, s, 2, 1, `"novelty"`)
	apply := func(update document.Bundle) {
		next, _, err := document.Accept(s.current, update)
		must(0, s.save(dir, must(next, err)))
	}

	apply(document.Bundle{Trust: trust(3, ada, bob)})
	expect(t, s, 3, 1, "older settings")
	expect(t, boot(dir), 3, 1, "older settings")

	apply(document.Bundle{Settings: settings(2, ada)})
	expect(t, s, 3, 2, "")
	expect(t, boot(dir), 3, 2, "")
}

func TestRollbackNeverRunsADroppedSignersSettings(t *testing.T) {
	expect(t, boot(rolledBack(t, trust(2, ada))), 2, 2, "ignores the settings")
}

func TestConfigThatIsNotBelievedGetsNoOlderSettings(t *testing.T) {
	dir := rolledBack(t, trust(2, bob))
	if s := boot(dir); s.current != nil {
		t.Errorf("the node runs settings %d", s.current.Settings.Generation)
	}
}
