package pki

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	clientcmd "k8s.io/client-go/tools/clientcmd/api/v1"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

// Owner is a folder of secrets, and the one user beside root who may read it.
type Owner struct {
	Dir  string
	User int
}

func ownerOf(service string, user int) Owner {
	return Owner{Dir: resources.PKIFile(service, ""), User: user}
}

// Write puts a file in the folder, unless it is there already, and returns its path.
func (o Owner) Write(name string, data []byte) (string, error) {
	path := filepath.Join(o.Dir, name)
	if held, err := os.ReadFile(path); err == nil && bytes.Equal(held, data) {
		return path, nil
	}
	if err := os.MkdirAll(filepath.Dir(o.Dir), 0o755); err != nil {
		return "", err
	}
	// The folder does the guarding, so a file is readable from the moment it appears.
	if err := errors.Join(os.MkdirAll(o.Dir, 0o700), os.Chown(o.Dir, o.User, -1)); err != nil {
		return "", err
	}
	return path, atomicfile.Write(path, data, 0o644)
}

// leaf is one certificate that the node needs.
type leaf struct {
	id      string
	owner   Owner
	subject subject
	// ca issues it, and verifies the other side. Its key is empty if another node signs.
	ca authority
	// server is the apiserver's address, if the leaf needs a kubeconfig.
	server string
}

type signer func(crypto.PublicKey) ([]byte, error)

// stamp heads the file, as text that PEM readers skip. It tells whether the
// certificate was asked for with the present names and CA.
func (l leaf) stamp() []byte {
	return fmt.Appendf(nil, "# %x\n", sha256.Sum256(fmt.Appendf(nil, "%v %s %v %d", l.subject, l.ca.certificates, l.ca.lifetime, l.ca.rotations)))
}

func (l leaf) pairName() string { return l.id + ".pem" }

// left returns how long the certificate on disk is still good for, or zero.
func (l leaf) left(now time.Time) time.Duration {
	data, err := os.ReadFile(filepath.Join(l.owner.Dir, l.pairName()))
	if err != nil || !bytes.HasPrefix(data, l.stamp()) {
		return 0
	}
	pair, err := tls.X509KeyPair(data, data)
	if err != nil || now.Before(pair.Leaf.NotBefore) {
		return 0
	}
	return max(pair.Leaf.NotAfter.Sub(now), 0)
}

// ensure writes the leaf's files. A renewal that fails is an error only once
// the present certificate is no longer valid.
func (l leaf) ensure(now time.Time, sign signer) (files resources.CredentialFiles, err error) {
	if left := l.left(now); left < l.ca.renewBefore(l.subject) {
		if err := l.renew(sign); err != nil && left == 0 {
			return files, err
		}
	}
	files.Pair, files.Rotations = filepath.Join(l.owner.Dir, l.pairName()), l.ca.rotations
	files.Signer, files.Trusted = l.ca.stamps()
	if files.CA, err = l.owner.Write(l.id+"-ca.pem", []byte(l.ca.certificates)); err != nil || l.server == "" {
		return files, err
	}
	kubeconfig, err := json.Marshal(clientcmd.Config{
		APIVersion: "v1", Kind: "Config", CurrentContext: l.id,
		Clusters:  []clientcmd.NamedCluster{{Name: l.id, Cluster: clientcmd.Cluster{Server: "https://" + l.server, CertificateAuthority: files.CA}}},
		AuthInfos: []clientcmd.NamedAuthInfo{{Name: l.id, AuthInfo: clientcmd.AuthInfo{ClientCertificate: files.Pair, ClientKey: files.Pair}}},
		Contexts:  []clientcmd.NamedContext{{Name: l.id, Context: clientcmd.Context{Cluster: l.id, AuthInfo: l.id}}},
	})
	if err == nil {
		files.Kubeconfig, err = l.owner.Write(l.id+".kubeconfig", kubeconfig)
	}
	return files, err
}

func (l leaf) renew(sign signer) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	der, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return err
	}
	certificate, err := sign(key.Public())
	if err != nil {
		return err
	}
	_, err = l.owner.Write(l.pairName(), slices.Concat(l.stamp(), certificate, pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})))
	return err
}
