package document_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"os"
	"reflect"
	"testing"

	"github.com/secure-systems-lab/go-securesystemslib/dsse"
	"golang.org/x/text/encoding/unicode"

	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// The bundle stands for those on nodes' disks. Never change it. Its keys are the fixture's, and guard nothing.
func golden() []byte { return must(os.ReadFile("testdata/v1/bundle.json")) }

func TestFormatVersion1StaysReadable(t *testing.T) {
	got, _, err := document.Accept(nil, must(document.ParseBundle(golden())))
	if err != nil {
		t.Fatal(err)
	}
	want := newDraft("cp1", 1)
	if !reflect.DeepEqual(got.Trust, want.trust) || !reflect.DeepEqual(got.Secrets, want.secrets) || !reflect.DeepEqual(got.Settings, want.settings) {
		t.Errorf("read as %+v", got)
	}
	// Other bytes for the same content would make every node see a conflict.
	if _, changed, err := document.Accept(got, want.sign()); err != nil || changed {
		t.Errorf("the same documents, signed by this release: changed=%v, %v", changed, err)
	}
}

func TestBundlesAsPeopleSaveThem(t *testing.T) {
	for name, data := range map[string][]byte{
		"CRLF":   bytes.ReplaceAll(golden(), []byte("\n"), []byte("\r\n")),
		"BOM":    append([]byte("\ufeff"), golden()...),
		"UTF-16": must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(golden())),
	} {
		if _, err := document.Open(must(document.ParseBundle(data))); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestParseBundleRefuses(t *testing.T) {
	for text, reason := range map[string]error{
		"":                     document.ErrMalformed,
		"{}":                   document.ErrMalformed,
		"name: lab":            document.ErrMalformed,
		string(golden()[:200]): document.ErrMalformed,
		`{"version":2}`:        document.ErrVersion,
	} {
		if _, err := document.ParseBundle([]byte(text)); !errors.Is(err, reason) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestDigestIsThatOfThePayload(t *testing.T) {
	d := newDraft("cp1", 1)
	var envelope dsse.Envelope
	if err := json.Unmarshal(d.sign().Secrets, &envelope); err != nil {
		t.Fatal(err)
	}
	if want := sha256.Sum256(must(envelope.DecodeB64Payload())); !bytes.Equal(document.Digest(d.secrets), want[:]) {
		t.Error("the digest differs")
	}
}

func TestOpenSettingsTakesAnyNodeOfTheCluster(t *testing.T) {
	trust, other := running().Trust, newDraft("cp2", 7)
	if got, err := trust.OpenSettings(rewrite(other.sign().Settings, "labels", "later", ada)); err != nil || got.Node != "cp2" {
		t.Errorf("got %q, %v", got.Node, err)
	}
	other.settingsBy = stranger
	if _, err := trust.OpenSettings(other.sign().Settings); !errors.Is(err, document.ErrUnknownSigner) {
		t.Errorf("a stranger's settings: %v", err)
	}
}
