package join

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/keelson-os/keelson/internal/cluster/directory"
	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/cluster/membership"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/internal/pace"
	"github.com/keelson-os/keelson/internal/statefile"
	"github.com/keelson-os/keelson/internal/version"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// Controllers returns the controller that makes the node part of its cluster, and remembers that in stateDir.
func Controllers(servers *directory.Directory, stateDir string) []graph.Controller {
	j := &joiner{servers: servers, stored: stateFile(stateDir)}
	return []graph.Controller{{
		Name: "join",
		Inputs: graph.Kinds{
			resources.Config, resources.Addresses, resources.Volume, resources.Records, directory.Survey, etcd.Local,
			// A member that exits may have lost its log.
			resources.Service,
		},
		Outputs:   graph.Kinds{resources.Cluster, resources.Refused, Recorded, Former, etcd.OwnSeat},
		Reconcile: j.reconcile,
	}}
}

type joiner struct {
	servers *directory.Directory
	stored  statefile.File[state]
	state   state
	// settled is how things stood when the node last found nothing to do, at settledAt.
	settled   situation
	settledAt time.Time
	pacer     pace.Pacer
}

func (j *joiner) reconcile(ctx context.Context, tx *graph.Tx) error {
	cfg, err := resources.Config.Need(tx)
	if err != nil {
		return err
	}
	if err := j.load(cfg); err != nil {
		return err
	}
	// What is remembered goes out before any call, which may take long.
	if err := j.checkSeat(tx, cfg); err != nil {
		return err
	}
	survey, err := directory.Survey.Need(tx)
	if err != nil {
		return err
	}
	if err := j.checkRivals(survey); err != nil {
		return err
	}
	if name := j.chooseServer(cfg.Settings.Node, survey); name != "" {
		return j.enterIfDue(ctx, tx, cfg, name)
	}
	if j.state.Cluster.ID == "" && j.state.Refusal == nil {
		return j.found(tx, cfg, survey)
	}
	if j.state.Cluster.Epoch > 1 && j.state.Admitted == 0 && j.state.Seat == nil && j.state.Refusal == nil {
		// This is also how a seed is noticed.
		tx.After(retryInterval)
		return wait.For("the restored cluster to answer; if osctl restore was interrupted, run it again")
	}
	return j.standing(cfg, "none of them reaches etcd")
}

func (j *joiner) load(cfg *document.Config) error {
	if j.state.TrustID == cfg.Trust.TrustID {
		return nil
	}
	loaded, err := j.stored.Load()
	if err != nil {
		return err
	}
	if j.state = loaded; loaded.TrustID != cfg.Trust.TrustID {
		j.state = state{TrustID: cfg.Trust.TrustID}
	}
	return nil
}

// commit has a change on disk before anything can act on it.
func (j *joiner) commit(tx *graph.Tx, next state) error {
	if !reflect.DeepEqual(next, j.state) {
		if err := j.stored.Save(next); err != nil {
			return err
		}
		j.state = next
	}
	j.state.publish(tx)
	return nil
}

// checkSeat follows a restore, notes that the member has voted, and gives up a seat whose log is lost.
func (j *joiner) checkSeat(tx *graph.Tx, cfg *document.Config) error {
	next := j.followRestore(tx, cfg)
	if next.Seat == nil && !cfg.Settings.Spec.Roles.Has(config.RoleEtcd) {
		return j.commit(tx, next)
	}
	if _, err := resources.Volume.NeedID(tx, layout.PartitionEtcd); err != nil {
		return err
	}
	next, err := next.takeSeed()
	if err != nil {
		return err
	}
	if j.state.Seat != nil && next.Seat != nil {
		seat := *next.Seat
		next.Seat = &seat
		if local, _ := etcd.Local.Get(tx); local.Healthy && (seat.ID == 0 || seat.ID == local.ID) {
			seat.ID, seat.Voted = local.ID, true
		}
		// A disk that cannot be read for a moment has not lost anything.
		logs, err := os.ReadDir(seat.LogDir())
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if seat.Voted && !slices.ContainsFunc(logs, func(entry fs.DirEntry) bool { return filepath.Ext(entry.Name()) == ".wal" }) {
			slog.Warn("etcd's log is gone, so the node joins as a new member")
			next = next.leaveSeat()
		}
	}
	return j.commit(tx, next)
}

// checkRivals keeps a new node from picking one of two clusters, and tells one
// whose every server has gone over to another what has happened.
func (j *joiner) checkRivals(survey map[string]directory.Sighting) error {
	known, witness, ours := j.state.Cluster, "this node", 0
	var rivals []string
	for _, name := range slices.Sorted(maps.Keys(survey)) {
		switch seen := survey[name].Cluster; {
		case seen.ID == "" || seen.ID == known.ID:
			ours++
		case known.ID == "":
			known, witness = seen, name
		default:
			rivals = append(rivals, name)
		}
	}
	if len(rivals) == 0 || (j.state.Cluster.ID != "" && ours > 0) {
		return nil
	}
	return wait.For("one cluster: %s belongs to another than %s; wipe those that are wrong with: osctl reset --force", rivals[0], witness)
}

// chooseServer prefers this node, which saves the network.
func (j *joiner) chooseServer(self string, survey map[string]directory.Sighting) string {
	wanted := j.state.Cluster
	for _, seen := range survey {
		if j.state.Cluster.ID == "" && (wanted.ID == "" || seen.Cluster.Epoch > wanted.Epoch) {
			wanted = seen.Cluster
		}
	}
	for _, name := range append([]string{self}, slices.Sorted(maps.Keys(survey))...) {
		if seen := survey[name]; seen.Serving && seen.Cluster == wanted {
			return name
		}
	}
	return ""
}

func (j *joiner) found(tx *graph.Tx, cfg *document.Config, survey map[string]directory.Sighting) error {
	self := cfg.Settings.Node
	var others []membership.Answer
	for _, name := range slices.Sorted(maps.Keys(survey)) {
		if seen := survey[name]; name != self {
			others = append(others, membership.Answer{
				Name: name, Etcd: seen.Roles.Has(config.RoleEtcd), Answered: seen.Answered,
				Remembers: seen.Cluster.ID != "", Founder: seen.Founder,
			})
		}
	}
	for _, server := range cfg.Settings.Servers {
		if _, asked := survey[server.Name]; !asked {
			return wait.For("%s", directory.Survey.Awaited)
		}
	}
	if may, awaited := membership.MayFound(self, cfg.Settings.Founder, others); !may {
		return wait.For("%s", awaited)
	}
	if !cfg.Settings.Spec.Roles.Has(config.RoleEtcd) {
		return wait.Fault("%s is named as the founder, but has no etcd role", self)
	}
	next := j.state
	next.Cluster = resources.ClusterIdentity{ID: strings.ToLower(rand.Text()), Epoch: cfg.Trust.Epoch}
	next.Seat = &etcd.Seat{Folder: "founder-" + next.Cluster.ID, Founder: true, InitialCluster: self + "=" + etcd.PeerURL(self)}
	if err := j.commit(tx, next); err != nil {
		return err
	}
	slog.Info("founded the cluster", "cluster", next.Cluster.ID)
	return wait.For("etcd to start")
}

// standing says where the node is while no server can be asked. One that was
// admitted as it is now has nothing to wait for here.
func (j *joiner) standing(cfg *document.Config, why string) error {
	switch refusal := j.state.Refusal; {
	case refusal != nil && refusal.NeedsVersion != "":
		return wait.For("a newer image: the node runs %s, and no server runs anything older than %s; with the cluster's image in the cluster file, or given with --image, run: osctl upgrade",
			version.Version, refusal.NeedsVersion)
	case refusal != nil && refusal.Removed && refusal.Generation > cfg.Settings.Generation:
		return wait.For("a new config: %s was removed from the cluster; to take it back, list it in the cluster file and run: osctl apply-config", cfg.Settings.Node)
	case refusal != nil && refusal.Generation > cfg.Settings.Generation:
		return wait.For("a new config: the cluster knows another machine as %s; to put this one in its place, run: osctl apply-config", cfg.Settings.Node)
	case j.state.Seat != nil && !j.state.Seat.Voted && j.state.Seat.Founder:
		return wait.For("etcd to start")
	case j.state.Admitted != cfg.Settings.Generation:
		return wait.For("a server to admit the node (%s)", why)
	case j.state.Seat == nil && cfg.Settings.Spec.Roles.Has(config.RoleEtcd):
		return wait.For("a server to make the node an etcd member (%s)", why)
	}
	return nil
}
