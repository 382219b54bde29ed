package project

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/keelson-os/keelson/internal/osctl/secrets"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// The files in a cluster's folder.
const (
	ClusterFileName = "cluster.yaml"
	SecretsFileName = "secrets.age"
	// KubeconfigFileName is only in a local cluster's.
	KubeconfigFileName = "kubeconfig"
)

// firstAdmin is the name of whoever made the cluster.
const firstAdmin = "admin"

// ErrNoSecrets means that this person has to work without secrets.age, as a signer does.
var ErrNoSecrets = errors.New("this needs the cluster's secrets")

// Project is a cluster file and what lies beside it. It is safe for concurrent use.
type Project struct {
	// File is the path of the cluster file.
	File    string
	Cluster *config.Cluster

	key func() (secrets.Key, error)
	// unsaved says which of the files are only in memory, as Recover made them.
	unsaved struct{ cluster, secrets bool }

	mu    sync.Mutex
	vault vault
	// stored is secrets.age as it was last read or written, which the vault may be ahead of.
	stored []byte
	// deploy is the manifests and charts, once their files were read.
	deploy *document.Deploy
	// beside are the files that they name, by relative path, while only Recover has them.
	beside map[string][]byte
}

// Open reads a cluster file.
func Open(clusterFile string) (*Project, error) {
	if _, err := os.Stat(clusterFile); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no cluster file at %s; name one with -f or $OSCTL_CLUSTER, or make one with: osctl init NAME", clusterFile)
	}
	cluster, err := config.Load(clusterFile)
	if err != nil {
		return nil, err
	}
	if len(cluster.Nodes) == 0 {
		return nil, config.Faults{{File: clusterFile, Line: 1, Column: 1, Message: `the cluster has no nodes; add a line such as "nodes: {cp1: {address: 192.0.2.11}}"`}}
	}
	return newProject(clusterFile, cluster), nil
}

func newProject(clusterFile string, cluster *config.Cluster) *Project {
	p := &Project{File: clusterFile, Cluster: cluster}
	p.key = sync.OnceValues(func() (secrets.Key, error) {
		keys, err := secrets.LoadKeys()
		if err != nil {
			return secrets.Key{}, err
		}
		return chooseKey(keys, p.Cluster.Trust), nil
	})
	return p
}

// chooseKey picks the key that the file lists, and of two in a rotation the one that signs.
func chooseKey(keys []secrets.Key, trust config.Trust) secrets.Key {
	for _, standby := range []bool{false, true} {
		for _, key := range keys {
			if name := holder(trust, key); name != "" && strings.HasSuffix(name, standbySuffix) == standby {
				return key
			}
		}
	}
	return keys[0]
}

// holder returns the name under which a key is listed, or "".
func holder(trust config.Trust, key secrets.Key) string {
	for _, name := range slices.Sorted(maps.Keys(trust.People)) {
		if identity.SameKey(key.Public(), trust.People[name].Key) {
			return name
		}
	}
	return ""
}

// Dir returns the cluster's folder.
func (p *Project) Dir() string { return filepath.Dir(p.File) }

// Names lists the nodes in order.
func (p *Project) Names() []string { return slices.Sorted(maps.Keys(p.Cluster.Nodes)) }

// Node returns a node's entry in the file.
func (p *Project) Node(name string) (config.Node, error) {
	node, ok := p.Cluster.Nodes[name]
	if !ok {
		return node, fmt.Errorf("%s has no node %q; its nodes are %s", p.File, name, strings.Join(p.Names(), ", "))
	}
	return node, nil
}

// Key returns the person's own key.
func (p *Project) Key() (secrets.Key, error) { return p.key() }

// Trust returns the file's trust section. What the file leaves out is filled
// in as Create would have written it.
func (p *Project) Trust() (config.Trust, error) {
	trust := p.Cluster.Trust
	if trust.ID != "" && len(trust.MachineCAs) > 0 && len(trust.People) > 0 {
		return trust, nil
	}
	s, err := p.Secrets()
	if err != nil {
		return trust, fmt.Errorf("%s has no whole trust section, so %w", p.File, err)
	}
	key, err := p.key()
	return fillTrust(trust, s, key), err
}

func fillTrust(trust config.Trust, s *secrets.Secrets, key secrets.Key) config.Trust {
	trust.ID = s.TrustID
	if len(trust.MachineCAs) == 0 {
		trust.MachineCAs = s.MachineCAs()
	}
	if len(trust.People) == 0 {
		trust.People = map[string]config.Person{firstAdmin: {Role: config.AccessAdmin, Key: key.Public()}}
	}
	return trust
}

// Person looks up the holder of the key in the file's trust section.
func (p *Project) Person() (name string, role config.Access, err error) {
	key, err := p.key()
	if err != nil {
		return "", "", err
	}
	trust, err := p.Trust()
	if err != nil {
		return "", "", err
	}
	if name := holder(trust, key); name != "" {
		return name, trust.People[name].Role, nil
	}
	return "", "", fmt.Errorf("your key (%s) is not among trust.people in %s; use a key that is, or have an admin add yours: osctl access add NAME --role ROLE --key %q",
		key.Source, p.File, key.Public())
}

// ClaimCode returns the code that a node has if it booted from this cluster's media.
func (p *Project) ClaimCode(node string) (identity.ClaimCode, error) {
	s, err := p.Secrets()
	if err != nil {
		return identity.ClaimCode{}, err
	}
	return identity.DeriveClaimCode(s.ClaimSeed, node), nil
}
