package document

import (
	"crypto/ed25519"
	"encoding/json"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// FormatVersion is the version of the documents and of a bundle.
const FormatVersion = 1

// Header opens every document.
type Header struct {
	Version int    `json:"version"`
	Cluster string `json:"cluster"`
	// TrustID is the cluster file's trust.id.
	TrustID string `json:"trustID"`
	// Node is empty in the trust document, which is the same for all nodes.
	Node string `json:"node,omitempty"`
	// Generation starts at 1, and is counted for each kind of document apart.
	Generation uint64 `json:"generation"`
}

// Trust says whom a node believes.
type Trust struct {
	Header
	// Epoch starts at 1, and rises when the cluster is restored.
	Epoch uint64 `json:"epoch"`
	// ClusterID is set by a restore. A node then joins that cluster, and founds none.
	ClusterID string `json:"clusterID,omitempty"`
	// Rotations counts the phases of key rotations so far. It never falls, so
	// neither an old checkout nor an old backup brings a dropped key back.
	Rotations  uint64                   `json:"rotations,omitempty"`
	People     map[string]config.Person `json:"people"`
	ImageKeys  []string                 `json:"imageKeys,omitempty"`
	MachineCAs []string                 `json:"machineCAs"`
	// The CAs are PEM certificates. The first of each signs.
	KubernetesCA string `json:"kubernetesCA"`
	FrontProxyCA string `json:"frontProxyCA"`
	EtcdCA       string `json:"etcdCA"`
}

// Secrets holds the keys that one node needs, and no others.
type Secrets struct {
	Header
	// APIKey and APICertificate (DER) are the node's side of the machine API.
	APIKey         ed25519.PrivateKey `json:"apiKey"`
	APICertificate []byte             `json:"apiCertificate"`
	// EtcdCAKey (PEM) goes to etcd and control-plane nodes.
	EtcdCAKey string `json:"etcdCAKey,omitempty"`
	// ControlPlane goes to control-plane nodes.
	ControlPlane *ControlPlaneSecrets `json:"controlPlane,omitempty"`
	// Deploy goes to control planes, if the cluster file has manifests or charts.
	Deploy DeploySecrets `json:"deploy,omitzero"`
	// DiskKey is the passphrase of a node that encrypts its disk.
	DiskKey string `json:"diskKey,omitempty"`
	// ProxyPassword goes to nodes whose proxy.url names a user.
	ProxyPassword string `json:"proxyPassword,omitempty"`
	// RegistryPasswords go to nodes with a kubelet, by host, for the registries that have a username.
	RegistryPasswords map[string]string `json:"registryPasswords,omitempty"`
	// Sealed is secrets.age, which etcd nodes put in backups and cannot open.
	Sealed []byte `json:"sealed,omitempty"`
	// S3 goes to etcd nodes if backup.s3 is set.
	S3 S3Credentials `json:"s3,omitzero"`
}

// S3Credentials open the bucket that backups go to.
type S3Credentials struct {
	AccessKey string `json:"accessKey"`
	SecretKey string `json:"secretKey"`
}

// ControlPlaneSecrets are Kubernetes' keys. Private keys are ECDSA P-256, in PEM.
type ControlPlaneSecrets struct {
	KubernetesCAKey string `json:"kubernetesCAKey"`
	FrontProxyCAKey string `json:"frontProxyCAKey"`
	// ServiceAccountKeys all verify tokens, and the first signs them.
	ServiceAccountKeys []string `json:"serviceAccountKeys"`
	// EncryptionKeys all decrypt Secrets, and the first encrypts them.
	EncryptionKeys []EncryptionKey `json:"encryptionKeys"`
}

// EncryptionKey encrypts Kubernetes Secrets in etcd.
type EncryptionKey struct {
	Name string `json:"name"`
	// Key has 32 bytes.
	Key []byte `json:"key"`
}

// Settings is everything else that one node needs.
type Settings struct {
	Header
	// Founder names the one node that may found etcd. It is empty in documents
	// made once the cluster exists.
	Founder    string                     `json:"founder,omitempty"`
	Endpoint   string                     `json:"endpoint,omitempty"`
	Network    config.Network             `json:"network"`
	Upkeep     config.Upkeep              `json:"upkeep,omitzero"`
	Addons     config.Addons              `json:"addons,omitzero"`
	Registries map[string]config.Registry `json:"registries,omitempty"`
	// Deploy goes to control planes.
	Deploy *Deploy `json:"deploy,omitempty"`
	// Backup goes to etcd nodes.
	Backup config.Backup `json:"backup,omitzero"`
	// Servers lists the etcd and control-plane nodes, this one included, by name.
	Servers []Server `json:"servers"`
	// Spec is the node's entry in the cluster file, with the defaults merged in.
	Spec config.Node `json:"spec"`
}

// Server is a node that others connect to.
type Server struct {
	Name    string       `json:"name"`
	Address string       `json:"address,omitempty"`
	Roles   config.Roles `json:"roles"`
}

// Envelope is a DSSE envelope in JSON.
type Envelope = json.RawMessage

// Config is a node's three documents, verified.
type Config struct {
	Trust    Trust
	Secrets  Secrets
	Settings Settings
	// Bundle holds the envelopes that they came from.
	Bundle Bundle
	// Fallback is set while a node has Settings on trial. Bundle then holds these, and not those.
	Fallback *Settings
}

// Kept returns the settings that would outlast a power cut.
func (c *Config) Kept() Settings {
	if c.Fallback != nil {
		return *c.Fallback
	}
	return c.Settings
}

// Bundle holds DSSE JSON envelopes. It is what `osctl render --format bundle`
// prints and what a node stores. An update may leave any of the three out.
type Bundle struct {
	Version  int      `json:"version"`
	Trust    Envelope `json:"trust,omitempty"`
	Secrets  Envelope `json:"secrets,omitempty"`
	Settings Envelope `json:"settings,omitempty"`
}
