package backup_test

import (
	"bytes"
	"crypto/ed25519"
	"reflect"
	"testing"

	"github.com/keelson-os/keelson/internal/backup"
	"github.com/keelson-os/keelson/internal/sample"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func TestStoredSamplesOpen(t *testing.T) {
	sample.Decodes[backup.Manifest](t, "manifest.json")
	var db bytes.Buffer
	got := must(backup.Read(bytes.NewReader(sample.Read(t, "lab.backup")), []ed25519.PrivateKey{admin}, &db))
	settings := map[string]document.Envelope{"n1": []byte("{}")}
	if db.Len() != 132 || got.Signer != "ada" || got.Manifest.ClusterID != "c1" || string(got.Secrets) != "sealed" || !reflect.DeepEqual(got.Settings, settings) {
		t.Errorf("it has %d bytes of etcd, and %+v", db.Len(), got)
	}
}
