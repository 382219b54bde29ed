package document_test

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/secure-systems-lab/go-securesystemslib/dsse"

	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// FuzzEnvelope offers a running node any bytes as each document. With signed set
// they replace the payload and an admin signs them, which reaches the checks
// behind the signature.
func FuzzEnvelope(f *testing.F) {
	was, genuine := running(), must(document.Open(newDraft("cp1", 3).sign()))
	slots := func(b *document.Bundle) [3]*document.Envelope {
		return [...]*document.Envelope{&b.Trust, &b.Secrets, &b.Settings}
	}
	for i, envelope := range slots(&genuine.Bundle) {
		f.Add(uint8(i), false, []byte(*envelope))
		f.Add(uint8(i), true, []byte(payloadOf(*envelope)))
	}
	f.Add(uint8(0), false, golden())
	f.Fuzz(func(t *testing.T, which uint8, signed bool, data []byte) {
		if bundle, err := document.ParseBundle(data); err == nil && bundle.Version != document.FormatVersion {
			t.Fatalf("a bundle of version %d was read", bundle.Version)
		}
		update := genuine.Bundle
		if slot := slots(&update)[which%3]; signed {
			*slot = rewrite(*slot, payloadOf(*slot), string(data), ada)
		} else {
			*slot = data
		}
		now, _, err := document.Accept(was, update)
		if err != nil {
			return
		}
		if booted, err := document.Open(now.Bundle); err != nil || !reflect.DeepEqual(booted.Settings, now.Settings) {
			t.Fatalf("accepted a config that does not boot: %v", err)
		}
		if now.Trust.Generation < was.Trust.Generation || now.Trust.Epoch < was.Trust.Epoch || now.Settings.Generation < was.Settings.Generation {
			t.Fatalf("went back to %+v and %+v", now.Trust, now.Settings.Header)
		}
		if !signed && !madeOf(now, was, genuine) {
			t.Fatalf("accepted what nobody signed: %+v", now)
		}
	})
}

func payloadOf(raw document.Envelope) string {
	var envelope dsse.Envelope
	must(0, json.Unmarshal(raw, &envelope))
	return string(must(envelope.DecodeB64Payload()))
}

// madeOf reports whether each document of c is that of a or of b.
func madeOf(c, a, b *document.Config) bool {
	return either(c.Trust, a.Trust, b.Trust) && either(c.Secrets, a.Secrets, b.Secrets) && either(c.Settings, a.Settings, b.Settings)
}

func either[T document.Document](doc, a, b T) bool {
	return reflect.DeepEqual(doc, a) || reflect.DeepEqual(doc, b)
}
