package secrets

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// accepted lists, for each subject, the keys that a node takes. It uses the first.
func accepted(s *Secrets) map[Subject][]string {
	certificates := func(ca CA) []string {
		list := strings.SplitAfter(ca.Bundle(), "-----END CERTIFICATE-----\n")
		return list[:len(list)-1]
	}
	keys := map[Subject][]string{
		MachineCA: s.MachineCAs(), KubernetesCA: certificates(s.KubernetesCA), EtcdCA: certificates(s.EtcdCA),
		"front-proxy": certificates(s.FrontProxyCA), ServiceAccountKey: s.ServiceAccountKeys,
	}
	for _, key := range s.DecryptionKeys() {
		keys[EncryptionKey] = append(keys[EncryptionKey], key.Name+string(key.Key))
	}
	return keys
}

func TestNodesOnePhaseApartWorkTogetherAndTheOldKeysGo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		first, err := Generate()
		if err != nil {
			t.Fatal(err)
		}
		what := rapid.SliceOfNDistinct(rapid.SampledFrom(Subjects()), 1, 6, rapid.ID).Draw(t, "what")
		unchanged, _ := json.Marshal(first)
		s, err := first.Begin(Rotation{What: what})
		if err != nil {
			t.Fatal(err)
		}
		for before := first; s.Rotation != nil; before, s = s, s.Finished().Advance() {
			wantNeighbours(t, before, s)
		}
		for subject, keys := range accepted(s) {
			rotated := slices.Contains(what, subject) || (subject == "front-proxy" && slices.Contains(what, KubernetesCA))
			if len(keys) != 1 || (keys[0] != accepted(first)[subject][0]) != rotated {
				t.Fatalf("%s ends with %d keys", subject, len(keys))
			}
		}
		if now, _ := json.Marshal(first); !bytes.Equal(now, unchanged) || s.Rotations != uint64(len(Phases())) {
			t.Fatalf("the first secrets were changed, or %d phases counted", s.Rotations)
		}
	})
}

func wantNeighbours(t *rapid.T, before, s *Secrets) {
	was := accepted(before)
	for subject, now := range accepted(s) {
		if !slices.Contains(was[subject], now[0]) || !slices.Contains(now, was[subject][0]) {
			t.Fatalf("%s: phase %s and the one before refuse each other", subject, s.Rotation.Phase)
		}
	}
	sealed, _ := s.Seal([]string{testKey.Public()})
	if got, err := Open(sealed, testKey.Private); !reflect.DeepEqual(got, s) {
		t.Fatalf("phase %s does not survive being stored: %v", s.Rotation.Phase, err)
	}
}

func TestAKubeconfigIsFromTheNewCAOnceAllTrustIt(t *testing.T) {
	old, _ := golden(t)
	s, err := old.Begin(Rotation{What: []Subject{KubernetesCA}})
	must(t, err)
	from := func(s *Secrets, ca CA) bool {
		certificate, key, err := s.IssueAdmin("ada", time.Now(), time.Hour)
		must(t, err)
		pair, err := tls.X509KeyPair([]byte(certificate), []byte(key))
		must(t, err)
		issuer, err := tls.X509KeyPair([]byte(ca.Certificate), []byte(ca.Key))
		must(t, err)
		return pair.Leaf.CheckSignatureFrom(issuer.Leaf) == nil
	}
	fresh := *s.KubernetesCA.Other
	if got := [3]bool{from(s, old.KubernetesCA), from(s.Finished(), fresh), from(s.Advance(), fresh)}; got != [3]bool{true, true, true} {
		t.Errorf("from the right CA while it is sent, once it is trusted, and after the switch: %v", got)
	}
}

func TestARotationThatLacksItsKeysIsDamage(t *testing.T) {
	s, _ := golden(t)
	s.Rotation = &Rotation{What: []Subject{EtcdCA}, Phase: PhaseTrust}
	sealed, err := s.Seal([]string{testKey.Public()})
	must(t, err)
	if _, err := Open(sealed, testKey.Private); err != errDamaged {
		t.Errorf("got %v", err)
	}
}

func TestArmorComesBackAsItWas(t *testing.T) {
	_, sealed := golden(t)
	binary, err := Unarmor(bytes.ReplaceAll(sealed, []byte("\n"), []byte("\r\n")))
	must(t, err)
	if got := Armor(binary); !bytes.Equal(got, sealed) {
		t.Errorf("got:\n%s", got)
	}
}

func TestLaterKeysDoWithoutTheFirst(t *testing.T) {
	t.Setenv(homeEnv, t.TempDir())
	t.Setenv(identityEnv, "")
	key, err := AddKey("lab")
	must(t, err)
	must(t, os.WriteFile(filepath.Join(filepath.Dir(key.Source), "README"), []byte("no key"), 0o600))
	if keys, err := LoadKeys(); len(keys) != 1 || !keys[0].Private.Equal(key.Private) {
		t.Errorf("%d keys, %v", len(keys), err)
	}
	t.Setenv(identityEnv, "mangled")
	if _, err := LoadKeys(); err == nil {
		t.Error("a key that was asked for, and is not there, is passed over")
	}
}
