package project

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// Documents are the documents of one node, not yet signed. A nil one is left out.
type Documents struct {
	Trust    *document.Trust
	Secrets  *document.Secrets
	Settings *document.Settings
}

// Documents returns what the files say that a node should hold, at generation 1
// and with no founder. Secrets is nil, and Trust lacks its CA certificates, for
// a person who may only sign settings.
func (p *Project) Documents(node string) (Documents, error) {
	spec, err := p.Node(node)
	if err != nil {
		return Documents{}, err
	}
	_, role, err := p.Person()
	if err != nil {
		return Documents{}, err
	}
	trust, err := p.Trust()
	if err != nil {
		return Documents{}, err
	}
	header := document.Header{Version: document.FormatVersion, Cluster: p.Cluster.Name, TrustID: trust.ID, Generation: 1}
	docs := Documents{Trust: &document.Trust{Header: header, Epoch: 1, People: trust.People, ImageKeys: trust.ImageKeys, MachineCAs: trust.MachineCAs}}
	header.Node = node
	docs.Settings = &document.Settings{
		Header: header, Endpoint: p.Cluster.Endpoint, Network: p.Cluster.Network, Upkeep: p.Cluster.Upkeep,
		Addons: p.Cluster.Addons, Registries: p.Cluster.Registries, Servers: p.servers(), Spec: spec,
	}
	if spec.Roles.Has(config.RoleEtcd) {
		docs.Settings.Backup = p.Cluster.Backup
	}
	if role != config.AccessAdmin {
		return docs, p.addDeploy(docs)
	}
	if err := p.addSecrets(&docs); err != nil && !errors.Is(err, ErrNoSecrets) {
		return Documents{}, err
	}
	return docs, p.addDeploy(docs)
}

func (p *Project) addSecrets(docs *Documents) error {
	s, err := p.Secrets()
	if err != nil {
		return err
	}
	header, roles := docs.Settings.Header, docs.Settings.Spec.Roles
	key, certificate, err := identity.IssueNode(s.MachineCAKey, header.TrustID, header.Node, roles)
	if err != nil {
		return err
	}
	docs.Trust.KubernetesCA, docs.Trust.FrontProxyCA, docs.Trust.EtcdCA = s.KubernetesCA.Bundle(), s.FrontProxyCA.Bundle(), s.EtcdCA.Bundle()
	docs.Trust.Rotations = s.Rotations
	docs.Secrets = &document.Secrets{Header: header, APIKey: key, APICertificate: certificate}
	if roles.Server() {
		docs.Secrets.EtcdCAKey = s.EtcdCA.Key
	}
	if roles.Has(config.RoleControlPlane) {
		docs.Secrets.ControlPlane = &document.ControlPlaneSecrets{
			KubernetesCAKey:    s.KubernetesCA.Key,
			FrontProxyCAKey:    s.FrontProxyCA.Key,
			ServiceAccountKeys: s.ServiceAccountKeys,
			EncryptionKeys:     s.DecryptionKeys(),
		}
	}
	if roles.Has(config.RoleEtcd) {
		if err := p.addBackupSecrets(docs.Secrets, docs.Settings.Backup); err != nil {
			return err
		}
	}
	if docs.Settings.Spec.Encryption == config.EncryptionTPM {
		if docs.Secrets.DiskKey, err = p.DiskKey(header.Node); err != nil {
			return err
		}
	}
	if docs.Secrets.RegistryPasswords, err = registryPasswords(docs.Settings, s.RegistryPasswords); err != nil {
		return err
	}
	docs.Secrets.ProxyPassword, err = proxyPassword(header.Node, docs.Settings.Spec.Proxy, s.ProxyPassword)
	return err
}

// RequireAdmin says why this person cannot make trust and secrets documents, if that is so.
func (p *Project) RequireAdmin() error {
	name, role, err := p.Person()
	if err != nil {
		return err
	}
	if role != config.AccessAdmin {
		return fmt.Errorf("this needs an admin, and your key is that of %s, whose role is %s; have an admin run the command", name, role)
	}
	_, err = p.Secrets()
	return err
}

func (p *Project) servers() []document.Server {
	servers := []document.Server{}
	for _, name := range p.Names() {
		if node := p.Cluster.Nodes[name]; node.Roles.Server() {
			servers = append(servers, document.Server{Name: name, Address: node.Address, Roles: node.Roles})
		}
	}
	return servers
}

// FirstEtcdNode returns the node that founds a new cluster, or "" if no node has the role.
func (p *Project) FirstEtcdNode() string {
	for _, name := range p.Names() {
		if p.Cluster.Nodes[name].Roles.Has(config.RoleEtcd) {
			return name
		}
	}
	return ""
}

// Sign signs the documents with the person's key.
func (p *Project) Sign(docs Documents) (document.Bundle, error) {
	key, err := p.key()
	if err != nil {
		return document.Bundle{}, err
	}
	bundle := document.Bundle{Version: document.FormatVersion}
	var errs [3]error
	if docs.Trust != nil {
		bundle.Trust, errs[0] = document.Sign(*docs.Trust, key.Private)
	}
	if docs.Secrets != nil {
		bundle.Secrets, errs[1] = document.Sign(*docs.Secrets, key.Private)
	}
	if docs.Settings != nil {
		bundle.Settings, errs[2] = document.Sign(*docs.Settings, key.Private)
	}
	return bundle, errors.Join(errs[:]...)
}

// Bundle returns all that a blank node needs, secrets included. The same files
// and key give the same bytes.
func (p *Project) Bundle(node string) ([]byte, error) { return p.BundleAt(node, 1) }

// BundleAt is Bundle with the settings at the given generation.
func (p *Project) BundleAt(node string, generation uint64) ([]byte, error) {
	docs, err := p.Documents(node)
	if err != nil {
		return nil, err
	}
	if err := p.RequireAdmin(); err != nil {
		return nil, err
	}
	// Naming a founder is safe in a cluster that exists: it founds only if
	// every other etcd node says that it never held data.
	docs.Settings.Founder, docs.Settings.Generation = p.FirstEtcdNode(), generation
	bundle, err := p.Sign(docs)
	if err != nil {
		return nil, err
	}
	data, err := json.Marshal(bundle)
	return append(data, '\n'), err
}
