package secrets

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"
)

// testKey opens testdata/format1.age, whose keys have never been in use.
var testKey = Key{Private: ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func golden(t *testing.T) (*Secrets, []byte) {
	t.Helper()
	sealed, err := os.ReadFile("testdata/format1.age")
	must(t, err)
	s, err := Open(sealed, testKey.Private)
	must(t, err)
	return s, sealed
}

// The file is never to be made anew: clusters have files like it.
func TestFormat1StaysReadable(t *testing.T) {
	s, _ := golden(t)
	if s.TrustID != "golden" || len(s.ClaimSeed) != 32 || len(s.EncryptionKeys[0].Key) != 32 {
		t.Errorf("trust ID %q, or a key of the wrong length", s.TrustID)
	}
	now := time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)
	certificate, key, err := s.IssueAdmin("ada", now, 365*24*time.Hour)
	must(t, err)
	pair, err := tls.X509KeyPair([]byte(certificate), []byte(key))
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(s.KubernetesCA.Certificate))
	_, err = pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	must(t, err)
}

func TestSealAndOpen(t *testing.T) {
	s, err := Generate()
	must(t, err)
	other := Key{Private: s.MachineCAKey}
	sealed, err := s.Seal([]string{other.Public(), testKey.Public()})
	must(t, err)
	// Git may check the file out with other line ends.
	for _, text := range []string{string(sealed), strings.ReplaceAll(string(sealed), "\n", "\r\n")} {
		if got, err := Open([]byte(text), testKey.Private); !reflect.DeepEqual(got, s) {
			t.Errorf("the secrets came back changed: %v", err)
		}
	}
}

func TestOpenRefuses(t *testing.T) {
	s, sealed := golden(t)
	if _, err := Open(sealed, s.MachineCAKey); !errors.Is(err, ErrNotRecipient) {
		t.Errorf("another key: %v", err)
	}
	for length := 0; length < len(sealed)-40; length += 37 {
		if _, err := Open(sealed[:length], testKey.Private); !errors.Is(err, errDamaged) {
			t.Errorf("the first %d bytes: %v", length, err)
		}
	}
	s.Version++
	sealed, err := s.Seal([]string{testKey.Public()})
	must(t, err)
	if _, err := Open(sealed, testKey.Private); err == nil || !strings.Contains(err.Error(), "use a newer osctl") {
		t.Errorf("a later format: %v", err)
	}
}

func TestCommandsThatRaceShareOnePrivateKey(t *testing.T) {
	home := filepath.Join(t.TempDir(), "home")
	t.Setenv(homeEnv, home)
	t.Setenv(identityEnv, "")
	keys, errs := make([]Key, 8), make([]error, 8)
	var wg sync.WaitGroup
	for i := range keys {
		wg.Go(func() { keys[i], errs[i] = EnsureKey() })
	}
	wg.Wait()
	must(t, errors.Join(errs...))
	for _, key := range keys {
		if !key.Private.Equal(keys[0].Private) {
			t.Fatal("two commands made different keys")
		}
	}
	info, err := os.Stat(keys[0].Source)
	must(t, err)
	if files, err := os.ReadDir(home); len(files) != 1 || info.Mode().Perm() != 0o600 {
		t.Errorf("%d files, mode %s, %v", len(files), info.Mode(), err)
	}
}
