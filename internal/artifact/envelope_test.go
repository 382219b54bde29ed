package artifact

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/secure-systems-lab/go-securesystemslib/dsse"
	"pgregory.net/rapid"
)

var (
	ours    = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{1}, ed25519.SeedSize))
	theirs  = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{2}, ed25519.SeedSize))
	trusted = []string{"not a key", PublicKey(ours) + " a comment"}

	statement = Statement{
		Format:  Format,
		Release: Release{"v1.2.3", "amd64", strings.Repeat("a", 64), "v1.37.2", "v3.7.4"},
		Root:    Blob{4096, strings.Repeat("b", 64)},
		UKI:     Blob{512, strings.Repeat("c", 64)},
	}
)

func edited(key ed25519.PrivateKey, edit func(*dsse.Envelope)) []byte {
	var e dsse.Envelope
	if err := json.Unmarshal(must(Sign(statement, key)), &e); err != nil {
		panic(err)
	}
	edit(&e)
	return must(json.Marshal(e))
}

func TestTrustedSignatureIsAccepted(t *testing.T) {
	envelope := must(Sign(statement, ours))
	if got := must(Verify(envelope, trusted)); got != statement {
		t.Errorf("got %+v", got)
	}
	if got := must(Signer(envelope)); got != PublicKey(ours) {
		t.Errorf("the signer is %s", got)
	}
}

func TestRefusals(t *testing.T) {
	other := statement
	other.Release.Version = "v9.9.9"
	for name, c := range map[string]struct {
		envelope []byte
		want     error
	}{
		"empty":    {nil, ErrMalformed},
		"huge":     {append(must(Sign(statement, ours)), bytes.Repeat([]byte(" "), MaxEnvelopeSize)...), ErrMalformed},
		"unsigned": {edited(ours, func(e *dsse.Envelope) { e.Signatures = nil }), ErrUnsigned},
		"foreign":  {must(Sign(statement, theirs)), ErrUntrusted},
		"altered": {edited(ours, func(e *dsse.Envelope) {
			e.Payload = base64.StdEncoding.EncodeToString(must(json.Marshal(other)))
		}), ErrAltered},
		"foreign, naming our key":  {edited(theirs, func(e *dsse.Envelope) { e.Signatures[0].KeyID = PublicKey(ours) }), ErrAltered},
		"another kind of document": {edited(ours, func(e *dsse.Envelope) { e.PayloadType = "application/json" }), ErrMalformed},
	} {
		if _, err := Verify(c.envelope, trusted); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestRefusalPrintsTheKeyThatLiftsIt(t *testing.T) {
	envelope := must(Sign(statement, theirs))
	_, err := Verify(envelope, trusted)
	if err == nil || !strings.Contains(err.Error(), PublicKey(theirs)) || !strings.Contains(err.Error(), "trust.imageKeys") {
		t.Errorf("got %v", err)
	}
	if _, err := Verify(envelope, []string{PublicKey(ours), PublicKey(theirs)}); err != nil {
		t.Error(err)
	}
}

func TestSignedNonsenseIsRefused(t *testing.T) {
	for want, edit := range map[string]func(*Statement){
		"release in between":   func(s *Statement) { s.Format++ },
		"not of the form":      func(s *Statement) { s.Release.Version = "v1.2.3-../x" },
		"not an architecture":  func(s *Statement) { s.Release.Architecture = "" },
		"the root hash":        func(s *Statement) { s.Release.RootHash = "abc" },
		"not a version":        func(s *Statement) { s.Release.Etcd = "latest" },
		"no file has size -1":  func(s *Statement) { s.Root.Size = -1 },
		"no file has size 512": func(s *Statement) { s.UKI.SHA256 = "../x" },
	} {
		s := statement
		edit(&s)
		if _, err := Verify(must(Sign(s, ours)), trusted); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestNoChangedByteYieldsAnotherStatement(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		envelope := must(Sign(statement, ours))
		envelope[rapid.IntRange(0, len(envelope)-1).Draw(t, "at")] ^= rapid.ByteMin(1).Draw(t, "bits")
		if got, err := Verify(envelope, trusted); err == nil && got != statement {
			t.Fatalf("accepted %+v", got)
		}
	})
}

func TestReleaseFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "release.json")
	read := func(text string) (Installed, error) {
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return ReadInstalled(file)
	}
	want := Installed{Release{"v1.2.3", "amd64", "", "v1.37.2", "v3.7.4"}, []string{"k"}, ""}
	for _, text := range []string{
		string(must(want.Marshal())),
		`{"format":1,"version":"v1.2.3","architecture":"amd64","kubernetes":"v1.37.2","etcd":"v3.7.4","keys":["k"],"later":1}`,
	} {
		if got, err := read(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s gave %+v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "{}", `{"format":2,"version":"v1.2.3"}`} {
		if _, err := read(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
