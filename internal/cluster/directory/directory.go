// Package directory finds the cluster's servers, and keeps where they are over a reboot.
//
// Addresses come from the config, from what a server announces when it calls,
// and from other servers. None outranks the others. An address counts once the
// right node of the right cluster answers there, so stale news does no harm and
// following a move needs no quorum.
package directory

import (
	"context"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"sync"

	"github.com/keelson-os/keelson/internal/cluster/peer"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/statefile"
	clusterv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/cluster/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// Sighting is what a server said when it was last asked.
type Sighting struct {
	Roles    config.Roles              `json:"roles"`
	Answered bool                      `json:"answered"`
	Cluster  resources.ClusterIdentity `json:"cluster,omitzero"`
	// Serving means that it can admit nodes.
	Serving bool `json:"serving"`
	// Founder means that its own settings name it as the founder.
	Founder bool `json:"founder,omitempty"`
}

// Survey maps the name of every server, this node included, to its sighting.
var Survey = graph.Kind[map[string]Sighting]{Name: "surveys", Awaited: "the servers to be asked"}

// Directory follows the servers.
type Directory struct {
	graph  *graph.Graph
	stored statefile.File[[]resources.Server]

	mu     sync.Mutex
	scouts map[string]*scout
	// saved is what the disk holds, once it was read.
	saved []resources.Server
	// joined is the last word from a server that reaches etcd.
	joined []*clusterv1.Server
}

// New returns a directory that knows no server yet, and keeps its list in stateDir.
func New(g *graph.Graph, stateDir string) *Directory {
	stored := statefile.File[[]resources.Server]{Path: filepath.Join(stateDir, "servers.json"), Version: 1}
	return &Directory{graph: g, stored: stored, scouts: map[string]*scout{}}
}

// Controllers returns the controller that publishes the servers and the survey.
func (d *Directory) Controllers() []graph.Controller {
	return []graph.Controller{{
		Name:      "servers",
		Inputs:    graph.Kinds{resources.Config, resources.Addresses, resources.Cluster, resources.Records},
		Outputs:   graph.Kinds{resources.Servers, Survey},
		Reconcile: d.reconcile,
	}}
}

// Announce notes where a server that has just called says that it is.
func (d *Directory) Announce(name, address string) {
	if s := d.scout(name); s != nil {
		s.announce(address)
	}
}

// Conn returns the connection to a server that answers, or nil.
func (d *Directory) Conn(name string) *peer.Conn {
	if s := d.scout(name); s != nil {
		return s.latest().conn
	}
	return nil
}

func (d *Directory) scout(name string) *scout {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.scouts[name]
}

func (d *Directory) reconcile(ctx context.Context, tx *graph.Tx) error {
	cfg, err := resources.Config.Need(tx)
	if err != nil {
		return err
	}
	own, err := resources.Addresses.Need(tx)
	if err != nil {
		return err
	}
	cluster, _ := resources.Cluster.Get(tx)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.saved == nil {
		// The list is only a head start, so a damaged one is as good as none.
		d.saved, _ = d.stored.Load()
	}
	d.hear(tx, cluster)
	known := merge(cfg.Settings, d.saved, d.joined)
	d.deploy(ctx, tx, cfg.Settings.Node, known)

	servers, survey := []resources.Server{}, map[string]Sighting{}
	for _, name := range slices.Sorted(maps.Keys(known)) {
		found := d.scouts[name].latest()
		seen := Sighting{
			Roles: known[name].roles, Answered: found.reply != nil, Cluster: found.cluster(),
			Serving: found.reply.GetServing(), Founder: found.reply.GetFounder(),
		}
		survey[name] = seen
		address := known[name].likeliest(found.address)
		if name == cfg.Settings.Node {
			address = own.Node[0]
		}
		if foreign := cluster.ID != "" && seen.Cluster.ID != "" && seen.Cluster != cluster; address.IsValid() && !foreign {
			servers = append(servers, resources.Server{Name: name, Address: address, Roles: seen.Roles})
		}
	}
	resources.Servers.Set(tx, servers)
	Survey.Set(tx, survey)
	if reflect.DeepEqual(servers, d.saved) {
		return nil
	}
	if err := d.stored.Save(servers); err != nil {
		return err
	}
	d.saved = servers
	return nil
}

// hear takes the list of joined servers from etcd if this node reaches it, and
// else from the first server that does.
func (d *Directory) hear(tx *graph.Tx, cluster resources.ClusterIdentity) {
	cfg, _ := resources.Config.Get(tx)
	if records, ok := resources.Records.Get(tx); ok && cfg.Settings.Spec.Roles.Server() {
		d.joined = Joined(records)
		return
	}
	for _, name := range slices.Sorted(maps.Keys(d.scouts)) {
		if found := d.scouts[name].latest(); found.reply.GetServing() && (cluster.ID == "" || found.cluster() == cluster) {
			d.joined = found.reply.GetServers()
			return
		}
	}
}

func (d *Directory) deploy(ctx context.Context, tx *graph.Tx, self string, known map[string]lead) {
	for name, s := range d.scouts {
		if _, ok := known[name]; !ok {
			s.stop()
			delete(d.scouts, name)
		}
	}
	for name, lead := range known {
		if name == self {
			lead.addresses = []string{"127.0.0.1"}
		}
		if d.scouts[name] == nil {
			d.scouts[name] = startScout(ctx, d.graph, name, name == self, tx.Wake)
		}
		d.scouts[name].tip(lead.addresses)
	}
}
