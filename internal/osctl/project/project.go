package project

import (
	"crypto/ed25519"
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
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// The files in a cluster's folder.
const (
	ClusterFileName = "cluster.yaml"
	SecretsFileName = "secrets.age"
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

	key     func() (secrets.Key, error)
	secrets func() (*secrets.Secrets, error)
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
	p := &Project{File: clusterFile, Cluster: cluster, key: sync.OnceValues(secrets.LoadKey)}
	p.secrets = sync.OnceValues(p.openSecrets)
	return p, nil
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

// Secrets returns the content of secrets.age. If the file is missing or is not
// for this person, the error matches ErrNoSecrets.
func (p *Project) Secrets() (*secrets.Secrets, error) { return p.secrets() }

func (p *Project) openSecrets() (*secrets.Secrets, error) {
	path := filepath.Join(p.Dir(), SecretsFileName)
	sealed, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w, and %s is missing; it belongs beside the cluster file, where osctl init wrote it", ErrNoSecrets, path)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the secrets: %w", err)
	}
	key, err := p.key()
	if err != nil {
		return nil, err
	}
	s, err := secrets.Open(sealed, key.Private)
	switch trust := p.Cluster.Trust; {
	case errors.Is(err, secrets.ErrNotRecipient):
		return nil, fmt.Errorf("%w, and your key (%s) does not open %s; use an admin's key", ErrNoSecrets, key.Source, path)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", path, err)
	case trust.ID != "" && trust.ID != s.TrustID:
		return nil, fmt.Errorf("%s belongs to another cluster: it has trust.id %s, and %s has %s; put this cluster's own there", path, s.TrustID, p.File, trust.ID)
	case len(trust.MachineCAs) > 0 && !slices.ContainsFunc(trust.MachineCAs, sameKey(machineCA(s))):
		return nil, fmt.Errorf("trust.machineCAs in %s lacks the key in %s; add %q", p.File, path, machineCA(s))
	}
	return s, nil
}

// Trust returns the file's trust section. What the file leaves out is filled
// in as Create would have written it.
func (p *Project) Trust() (config.Trust, error) {
	trust := p.Cluster.Trust
	if trust.ID != "" && len(trust.MachineCAs) > 0 && len(trust.People) > 0 {
		return trust, nil
	}
	s, err := p.secrets()
	if err != nil {
		return trust, fmt.Errorf("%s has no whole trust section, so %w", p.File, err)
	}
	key, err := p.key()
	return fillTrust(trust, s, key), err
}

func fillTrust(trust config.Trust, s *secrets.Secrets, key secrets.Key) config.Trust {
	trust.ID = s.TrustID
	if len(trust.MachineCAs) == 0 {
		trust.MachineCAs = []string{machineCA(s)}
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
	for _, name := range slices.Sorted(maps.Keys(trust.People)) {
		if person := trust.People[name]; sameKey(key.Public())(person.Key) {
			return name, person.Role, nil
		}
	}
	return "", "", fmt.Errorf("your key (%s) is not among trust.people in %s; use a key that is, or have an admin add and apply yours: %s",
		key.Source, p.File, key.Public())
}

// ClaimCode returns the code that a node has if it booted from this cluster's media.
func (p *Project) ClaimCode(node string) (identity.ClaimCode, error) {
	s, err := p.secrets()
	if err != nil {
		return identity.ClaimCode{}, err
	}
	return identity.DeriveClaimCode(s.ClaimSeed, node), nil
}

func machineCA(s *secrets.Secrets) string { return secrets.Key{Private: s.MachineCAKey}.Public() }

// sameKey looks past the comment that may follow a key.
func sameKey(want string) func(string) bool {
	return func(text string) bool {
		key, err := identity.ParsePublicKey(text)
		return err == nil && len(key) == ed25519.PublicKeySize && identity.FormatPublicKey(key) == want
	}
}
