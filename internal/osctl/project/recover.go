package project

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/osctl/secrets"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// Remains are a cluster's files as a backup has them.
type Remains struct {
	Cluster config.Cluster
	// Deploy is what Cluster declares, and Beside the files that it names.
	Deploy *document.Deploy
	Beside map[string][]byte
	// Sealed is secrets.age. Key opens it, to Secrets.
	Sealed  []byte
	Key     secrets.Key
	Secrets *secrets.Secrets
}

func missing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// Recover opens the cluster's files, and takes those that are missing from the
// remains, which have to be of the same cluster. Nothing is written until Save.
func Recover(clusterFile string, r Remains) (p *Project, err error) {
	if missing(clusterFile) {
		p, err = recoverCluster(clusterFile, r.Cluster)
	} else {
		p, err = Open(clusterFile)
	}
	if err != nil {
		return nil, err
	}
	if p.unsaved.cluster {
		p.deploy, p.beside = r.Deploy, r.Beside
		if err := p.checkBeside(); err != nil {
			return nil, err
		}
	}
	if p.hasID(r.Secrets.TrustID) && missing(p.secretsFile()) {
		if err := p.recoverSecrets(r); err != nil {
			return nil, err
		}
	}
	if err := p.Owns(r.Secrets); err != nil {
		return nil, err
	}
	return p, p.RequireAdmin()
}

// Owns fails unless a backup's secrets are this cluster's, of whatever age.
func (p *Project) Owns(backup *secrets.Secrets) error {
	if !p.hasID(backup.TrustID) {
		return foreign(p.File)
	}
	s, err := p.Secrets()
	// Unlike the trust ID the claim seed is secret, and no rotation changes it.
	if err == nil && (s.TrustID != backup.TrustID || !bytes.Equal(s.ClaimSeed, backup.ClaimSeed)) {
		return foreign(p.secretsFile())
	}
	return err
}

func (p *Project) hasID(id string) bool { return p.Cluster.Trust.ID == "" || p.Cluster.Trust.ID == id }

func foreign(path string) error {
	return fmt.Errorf("the backup is of another cluster than %s; use one of this cluster's, or move %s and %s away", path, ClusterFileName, SecretsFileName)
}

func recoverCluster(clusterFile string, c config.Cluster) (*Project, error) {
	if path := filepath.Join(filepath.Dir(clusterFile), SecretsFileName); !missing(path) {
		var err error
		if c.Trust, err = trustBeside(path, c.Trust); err != nil {
			return nil, err
		}
	}
	cluster, err := reparse(clusterFile, &c)
	if err != nil {
		return nil, fmt.Errorf("the backup's settings make no valid cluster file; write one, with the nodes to restore onto:\n%w", err)
	}
	p := newProject(clusterFile, cluster)
	p.unsaved.cluster = true
	return p, nil
}

// checkBeside refuses early what Save would refuse once the restore is under way.
func (p *Project) checkBeside() error {
	for _, name := range slices.Sorted(maps.Keys(p.beside)) {
		path := filepath.Join(p.Dir(), name)
		if held, _ := os.ReadFile(path); !missing(path) && !bytes.Equal(held, p.beside[name]) {
			return fmt.Errorf("the backup has another %s, and a file is never overwritten; move it away, or name a cluster file in an empty folder with -f", path)
		}
	}
	return nil
}

func reparse(clusterFile string, c *config.Cluster) (*config.Cluster, error) {
	text, err := config.Marshal(c)
	if err != nil {
		return nil, err
	}
	return config.Parse(clusterFile, text)
}

// trustBeside fits a backup's trust to a secrets.age that has survived and may be
// newer, so that no key that was dropped since comes back.
func trustBeside(path string, trust config.Trust) (config.Trust, error) {
	sealed, err := readSealed(path)
	if err != nil {
		return trust, err
	}
	s, key, err := secrets.OpenWithAny(sealed)
	if err != nil {
		return trust, fmt.Errorf("%s: %w", path, err)
	}
	if s.TrustID != trust.ID {
		return trust, foreign(path)
	}
	names, keys := admins(trust)
	opens, _, err := secrets.Readers(sealed, keys)
	trust.MachineCAs, trust.People = s.MachineCAs(), maps.Clone(trust.People)
	for i, still := range opens {
		if !still {
			delete(trust.People, names[i])
		}
	}
	if holder(trust, key) == "" {
		name := firstAdmin
		for i := 2; trust.People[name].Key != ""; i++ {
			name = fmt.Sprint(firstAdmin, i)
		}
		trust.People[name] = config.Person{Role: config.AccessAdmin, Key: key.Public()}
	}
	return trust, err
}

// recoverSecrets seals them anew only if the file's admins are no longer the backup's.
func (p *Project) recoverSecrets(r Remains) error {
	sealed := secrets.Armor(r.Sealed)
	names, keys := admins(p.Cluster.Trust)
	changes, err := readerChanges(sealed, names, keys)
	if err == nil && len(keys) > 0 && len(changes) > 0 {
		sealed, err = secrets.Reseal(sealed, r.Key.Private, keys)
	}
	if cas := p.Cluster.Trust.MachineCAs; len(cas) > 0 && !identity.ListsKey(cas, r.Secrets.MachineCAs()[0]) {
		return fmt.Errorf("the machine CA in %s is not the backup's, so it was rotated in between; get %s from version control, or from a backup of the file's time with --files-only", p.File, SecretsFileName)
	}
	p.vault, p.unsaved.secrets = vault{sealed: sealed}, true
	return err
}

// Relocate gives the nodes other addresses, if the cluster file is one that Recover
// made. A node keeps an address that its links would take it back to, or its lack of one.
func (p *Project) Relocate(at map[string]string) error {
	if !p.unsaved.cluster {
		return nil
	}
	moved := *p.Cluster
	moved.Nodes = maps.Clone(moved.Nodes)
	for name, address := range at {
		if node := moved.Nodes[name]; node.Address != "" && !fixesAddress(node) {
			node.Address = address
			moved.Nodes[name] = node
		}
	}
	cluster, err := reparse(p.File, &moved)
	if err != nil {
		return fmt.Errorf("with the addresses of --at the cluster file would be invalid; write it with --files-only and no --at, and edit it:\n%w", err)
	}
	p.Cluster = cluster
	return nil
}

func fixesAddress(node config.Node) bool {
	ip, _ := netip.ParseAddr(node.Address) // A host name is no link's address.
	for _, link := range node.Links {
		if slices.ContainsFunc(link.Addresses, func(a config.LinkAddress) bool { return a.Addr() == ip }) {
			return true
		}
	}
	return false
}

// Save writes the files that Recover made, and returns their paths.
func (p *Project) Save() (written []string, err error) {
	write := func(unsaved *bool, path string, data []byte) {
		switch {
		case err != nil || !*unsaved:
		case !missing(path):
			err = fmt.Errorf("%s has appeared meanwhile, and is never overwritten; run the command again", path)
		default:
			if err = errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), atomicfile.Write(path, data, 0o644)); err == nil {
				*unsaved, written = false, append(written, path)
			}
		}
	}
	text, err := config.Marshal(p.Cluster)
	for _, name := range slices.Sorted(maps.Keys(p.beside)) {
		path := filepath.Join(p.Dir(), name)
		held, _ := os.ReadFile(path)
		write(new(p.unsaved.cluster && !bytes.Equal(held, p.beside[name])), path, p.beside[name])
	}
	write(&p.unsaved.cluster, p.File, text)
	if p.unsaved.secrets {
		p.stored = p.openVault().sealed
	}
	write(&p.unsaved.secrets, p.secretsFile(), p.stored)
	return written, err
}
