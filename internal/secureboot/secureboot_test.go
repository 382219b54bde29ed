package secureboot

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func testKey(t *testing.T) Key {
	k, err := Derive(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	if err != nil {
		t.Fatal(err)
	}
	return k
}

// Another result would lock every machine that has enrolled a builder's key.
func TestDerivationNeverChanges(t *testing.T) {
	if got, want := fmt.Sprintf("%x", sha256.Sum256(testKey(t).Certificate.Raw)), "4d486f77c1b592a502c24613256a4886db1cc555bc24fe7b813b530cc86408b3"; got != want {
		t.Errorf("the certificate has the hash %s; want %s", got, want)
	}
}

func TestCertificatesAreFoundInAnyDatabase(t *testing.T) {
	k := testKey(t)
	rapid.Check(t, func(t *rapid.T) {
		damaged := k.list()
		damaged[rapid.IntRange(0, 2*listHead).Draw(t, "at")] = rapid.Byte().Draw(t, "byte")
		found := certificates(slices.Concat(k.list(), damaged[:rapid.IntRange(0, len(damaged)).Draw(t, "length")]))
		if len(found) == 0 || !bytes.Equal(found[0].Raw, k.Certificate.Raw) {
			t.Fatalf("found %d certificates", len(found))
		}
	})
}
