package identity_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

func newKey(seed byte) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize))
}

func line(key ed25519.PrivateKey) string {
	return identity.FormatPublicKey(ed25519.PublicKey(key[ed25519.SeedSize:]))
}

func leaf(cert tls.Certificate, err error) *x509.Certificate {
	return must(x509.ParseCertificate(must(cert, err).Certificate[0]))
}

func TestClaimCodesAsPeopleCopyThem(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		code := identity.ClaimCode(rapid.SliceOfN(rapid.Byte(), 15, 15).Draw(t, "code"))
		dash := rapid.SampledFrom([]string{"-", "", " ", "\u2013"}).Draw(t, "dash")
		text := strings.NewReplacer("-", dash, "0", "O", "1", "l").Replace(code.String()) + "\r\n"
		if rapid.Bool().Draw(t, "lower") {
			text = strings.ToLower(text)
		}
		if got, err := identity.ParseClaimCode(text); err != nil || got != code {
			t.Fatalf("%q read as %s, %v", text, got, err)
		}
	})
}

func TestBadClaimCodes(t *testing.T) {
	code := identity.NewClaimCode().String()
	for text, want := range map[string]string{"": "has 0", code[1:]: "has 23", code + "AAAAAAAA": "has 32", "U" + code[1:]: "never holds 'U'"} {
		if _, err := identity.ParseClaimCode(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: want %q, got %v", text, want, err)
		}
	}
}

// Media that one release made must be claimed by the next.
func TestDerivationsNeverChange(t *testing.T) {
	code := identity.DeriveClaimCode([]byte("seed"), "cp1")
	key := func(cert *x509.Certificate) string { return identity.Fingerprint(identity.Describe(cert).Key) }
	for _, test := range []struct{ got, want string }{
		{code.String(), "2NGW-N7S5-S8QG-B2EJ-TWMB-PZMN"},
		{key(leaf(identity.BlankCertificate(code))), "SHA256:4RX0WTlJwnlo5D312XAfpynUPqFYuE6quVOzFIsYCnI"},
		{key(leaf(identity.ClaimantCertificate(code))), "SHA256:NT8aCiKLYUtsrjFurjxepPcTEMriB7aPwAtwZs6LDWw"},
	} {
		if test.got != test.want {
			t.Errorf("want %s, got %s", test.want, test.got)
		}
	}
	if code == identity.DeriveClaimCode([]byte("seed"), "cp2") {
		t.Error("two nodes have one code")
	}
}

func TestEachSideOfAClaimProvesOnlyItself(t *testing.T) {
	code, other := identity.NewClaimCode(), identity.NewClaimCode()
	blank, claimant := leaf(identity.BlankCertificate(code)), leaf(identity.ClaimantCertificate(code))
	if !identity.IsBlank(code, blank) || !identity.IsClaimant(code, claimant) {
		t.Error("the right code is refused")
	}
	if identity.IsBlank(other, blank) || identity.IsClaimant(other, claimant) {
		t.Error("another code is accepted")
	}
	if identity.IsBlank(code, claimant) || identity.IsClaimant(code, blank) || identity.IsClaimant(code, nil) {
		t.Error("one side passes for the other")
	}
}

func TestVerifyNode(t *testing.T) {
	ca := newKey(1)
	_, der, err := identity.IssueNode(ca, "id1", "cp1", config.Roles{config.RoleWorker, config.RoleEtcd})
	cert := must(x509.ParseCertificate(must(der, err)))
	subject, err := identity.VerifyNode(cert, "id1", []string{"a later kind of key", line(newKey(2)), line(ca)})
	if err != nil || subject.Node != "cp1" || subject.Roles.String() != "etcd,worker" {
		t.Errorf("got %+v, %v", subject, err)
	}
	for _, test := range []struct {
		cert    *x509.Certificate
		id, ca  string
		refusal error
	}{
		{cert, "id2", line(ca), identity.ErrOtherCluster},
		{cert, "id1", line(newKey(2)), identity.ErrUnknownCA},
		{leaf(identity.PersonCertificate(ca, "id1")), "id1", line(ca), identity.ErrNotNode},
		{nil, "id1", line(ca), identity.ErrNotNode},
	} {
		if _, err := identity.VerifyNode(test.cert, test.id, []string{test.ca}); !errors.Is(err, test.refusal) {
			t.Errorf("want %v, got %v", test.refusal, err)
		}
	}
}

func TestPrivateKeysAsPeopleSaveThem(t *testing.T) {
	key := newKey(1)
	text := string(must(identity.MarshalPrivateKey(key)))
	pkcs8 := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})
	for _, form := range []string{text, "\ufeff" + text, strings.ReplaceAll(text, "\n", "\r\n"), " " + strings.TrimSpace(text), string(pkcs8)} {
		if got, err := identity.ParsePrivateKey([]byte(form)); err != nil || !got.Equal(key) {
			t.Errorf("%.40q: %v", form, err)
		}
	}
}

func TestKeysThatCannotBeUsed(t *testing.T) {
	other := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	for want, data := range map[string][]byte{
		"passphrase":        pem.EncodeToMemory(must(ssh.MarshalPrivateKeyWithPassphrase(newKey(1), "", []byte("secret")))),
		"only Ed25519":      pem.EncodeToMemory(must(ssh.MarshalPrivateKey(other, ""))),
		"not a private key": []byte(line(newKey(1))),
	} {
		if _, err := identity.ParsePrivateKey(data); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
	for want, text := range map[string]string{
		"is a private key": string(must(identity.MarshalPrivateKey(newKey(1)))),
		"not supported":    string(ssh.MarshalAuthorizedKey(must(ssh.NewPublicKey(other.Public())))),
		"not a public key": line(newKey(1)) + "\n" + line(newKey(2)),
	} {
		if _, err := identity.ParsePublicKey(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestSameKey(t *testing.T) {
	one, other := identity.FormatPublicKey(make([]byte, 32)), identity.FormatPublicKey(append(make([]byte, 31), 1))
	if !identity.SameKey(one+" ada@home", " "+one+"\n") || !identity.ListsKey([]string{"", other, one + " ada"}, one) {
		t.Error("a comment or blank space makes another key")
	}
	if identity.SameKey(one, other) || identity.SameKey("", "") || identity.SameKey("no key", "no key") || identity.ListsKey([]string{other}, one) {
		t.Error("two keys, or two texts that hold none, are the same")
	}
}
