package document_test

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"

	"github.com/secure-systems-lab/go-securesystemslib/dsse"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

func newKey(seed byte) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize))
}

func public(key ed25519.PrivateKey) ed25519.PublicKey {
	return ed25519.PublicKey(key[ed25519.SeedSize:])
}
func line(key ed25519.PrivateKey) string { return identity.FormatPublicKey(public(key)) }

var ada, bob, ci, stranger, machineCA = newKey(1), newKey(2), newKey(3), newKey(4), newKey(5)

// draft is the three documents of a node before they are signed.
type draft struct {
	trust                          document.Trust
	secrets                        document.Secrets
	settings                       document.Settings
	trustBy, secretsBy, settingsBy ed25519.PrivateKey
}

func newDraft(node string, generation uint64) *draft {
	shared := document.Header{Version: document.FormatVersion, Cluster: "lab", TrustID: "id1", Generation: generation}
	own := shared
	own.Node = node
	d := &draft{
		trustBy: ada, secretsBy: ada, settingsBy: ada,
		trust: document.Trust{
			Header: shared, Epoch: 2, MachineCAs: []string{line(machineCA)}, ImageKeys: []string{line(newKey(6))},
			KubernetesCA: "Kubernetes CA", FrontProxyCA: "front proxy CA", EtcdCA: "etcd CA",
			People: map[string]config.Person{
				"ada": {Role: config.AccessAdmin, Key: line(ada)},
				"bob": {Role: config.AccessAdmin, Key: line(bob)},
				"ci":  {Role: config.AccessSigner, Key: line(ci)},
			},
		},
		secrets: document.Secrets{Header: own, EtcdCAKey: "etcd key", ControlPlane: &document.ControlPlaneSecrets{
			KubernetesCAKey: "Kubernetes key", FrontProxyCAKey: "front proxy key", ServiceAccountKeys: []string{"token key"},
			EncryptionKeys: []document.EncryptionKey{{Name: "key1", Key: make([]byte, 32)}},
		}},
		settings: document.Settings{
			Header: own, Founder: "cp1", Endpoint: "k8s.example.com", Network: config.DefaultNetwork(),
			Servers: []document.Server{{Name: "cp1", Address: "192.0.2.11", Roles: config.AllRoles()}},
			Spec:    config.Node{Address: "192.0.2.11", Roles: config.AllRoles(), Labels: map[string]string{"zone": "a"}},
		},
	}
	d.issue(machineCA, node, config.AllRoles())
	return d
}

func (d *draft) issue(ca ed25519.PrivateKey, node string, roles config.Roles) {
	var err error
	if d.secrets.APIKey, d.secrets.APICertificate, err = identity.IssueNode(ca, d.trust.TrustID, node, roles); err != nil {
		panic(err)
	}
}

func (d *draft) sign() document.Bundle {
	return document.Bundle{
		Version:  document.FormatVersion,
		Trust:    must(document.Sign(d.trust, d.trustBy)),
		Secrets:  must(document.Sign(d.secrets, d.secretsBy)),
		Settings: must(document.Sign(d.settings, d.settingsBy)),
	}
}

// rewrite replaces text in a payload, and signs it again if it has a key.
func rewrite(raw document.Envelope, old, now string, key ed25519.PrivateKey) document.Envelope {
	var envelope dsse.Envelope
	if err := json.Unmarshal(raw, &envelope); err != nil {
		panic(err)
	}
	payload := bytes.Replace(must(envelope.DecodeB64Payload()), []byte(old), []byte(now), 1)
	envelope.Payload = base64.StdEncoding.EncodeToString(payload)
	if key != nil {
		envelope.Signatures[0].Sig = base64.StdEncoding.EncodeToString(ed25519.Sign(key, dsse.PAE(envelope.PayloadType, payload)))
	}
	return must(json.Marshal(envelope))
}
