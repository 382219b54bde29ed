package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"reflect"
	"strings"
)

// maxMerged bounds the defaults times the nodes, which multiply as aliases do.
const maxMerged = 8 * MaxSize

// DefaultNetwork returns the network of a file that says nothing about it.
func DefaultNetwork() Network {
	return Network{
		PodCIDR:     CIDRs{netip.MustParsePrefix("10.42.0.0/16")},
		ServiceCIDR: CIDRs{netip.MustParsePrefix("10.43.0.0/16")},
		CNI:         CNIVXLAN,
		KubeProxy:   true,
		Tunnel:      TunnelAgent,
	}
}

// Load reads and parses a cluster file. The error for a missing one matches fs.ErrNotExist.
func Load(path string) (*Cluster, error) {
	data, err := readHead(path)
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w; name the cluster file with -f, or write one with: osctl init NAME", path, err)
	}
	return Parse(path, data)
}

// readHead reads just enough to tell that a file is too large.
func readHead(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(file, MaxSize+1))
	return data, errors.Join(err, file.Close())
}

// Parse reads a cluster file in YAML or JSON, fills in what it leaves out, and
// merges its defaults under every node. Its error is Faults, with all that it
// found; filename only labels them.
func Parse(filename string, data []byte) (*Cluster, error) {
	src, err := read(filename, data)
	if err != nil {
		return nil, err
	}
	c := &Cluster{APIVersion: APIVersion, Kind: Kind, Network: DefaultNetwork(), Nodes: map[string]Node{}}
	r := newReport(filename, src.root)
	r.decode(entry{key: src.root, value: src.root}, nil, reflect.ValueOf(c).Elem())
	if !r.overflow {
		r.checkCluster(c)
		r.checkImage(c.Image)
	}
	if defaults, err := json.Marshal(c.Defaults); err == nil && len(defaults)*len(c.Nodes) > maxMerged {
		r.key(path{"defaults"}, "the defaults, repeated for %d nodes, take more than %d MiB; shorten them", len(c.Nodes), maxMerged>>20)
	}
	if err := r.err(); err != nil {
		return nil, err
	}
	for name, own := range c.Nodes {
		n := Merge(c.Defaults, own)
		n.Roles = c.rolesOf(own).Sorted()
		n.Address = canonicalHost(n.Address)
		r.checkMerged(name, n)
		c.Nodes[name] = n
	}
	if err := r.err(); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Cluster) rolesOf(own Node) Roles {
	switch {
	case own.Roles != nil:
		return own.Roles
	case c.Defaults.Roles != nil:
		return c.Defaults.Roles
	}
	return AllRoles()
}

// canonicalHost gives each address one spelling.
func canonicalHost(host string) string {
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.Unmap().String()
	}
	return strings.ToLower(host)
}
