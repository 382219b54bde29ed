package restore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/keelson-os/keelson/internal/osctl/apply"
	"github.com/keelson-os/keelson/internal/osctl/backups"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	"github.com/keelson-os/keelson/internal/osctl/rotate"
	recoveryv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/recovery/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// Options are those for applying the file, of which Progress and Out are required.
type Options struct {
	apply.Options
	// Confirm is told what may be lost, and returns nil to go on.
	Confirm func(what string) error
}

type run struct {
	Options
	project *project.Project
	router  *reach.Router
	nodes   apply.Sightings
}

func silent(s apply.Seen) bool    { return s.Silent }
func answers(s apply.Seen) bool   { return !s.Silent }
func takesData(s apply.Seen) bool { return answers(s) && s.Roles.Has(config.RoleEtcd) }

// begin surveys the nodes. The caller closes the router.
func begin(ctx context.Context, p *project.Project, opts Options) (r *run, err error) {
	if err := p.RequireAdmin(); err != nil {
		return nil, err
	}
	r = &run{Options: opts, project: p}
	if r.nodes, err = apply.Survey(ctx, p, opts.Options); err != nil {
		return nil, err
	}
	for _, node := range r.nodes {
		if err := checkRanges(p.Cluster.Network, node.Settings.Network, "the node "+node.Name); err != nil && node.Configured() {
			return nil, fmt.Errorf("%w, or reset the node", err)
		}
	}
	if len(r.nodes.Names(takesData)) == 0 {
		return nil, errors.New("no etcd node answers, so nothing was changed; boot one, and if it has another address than before, add: --at NODE=ADDRESS")
	}
	r.router, err = reach.New(p, opts.At)
	return r, err
}

// Files returns the project to restore a backup with: the files that exist, and the rest
// from the backup, not yet saved. It fails if they do not go with the backup.
func Files(clusterFile string, b *backups.Backup, warn func(string)) (*project.Project, error) {
	remains, doubted, err := b.Remains()
	if err != nil {
		return nil, err
	}
	p, err := project.Recover(clusterFile, remains)
	if err != nil {
		return nil, err
	}
	for _, name := range doubted {
		if _, listed := p.Cluster.Nodes[name]; !listed {
			warn(fmt.Sprintf("the backup's settings of %s are signed by nobody whom it trusts; add that node to %s yourself", name, p.File))
		}
	}
	s, err := p.Secrets()
	if err != nil {
		return nil, err
	}
	if s.Rotations < b.Opened.Rotations {
		return nil, fmt.Errorf("%s is older than the backup, since keys were rotated in between; get the current files, or move them away to have the backup's written", project.SecretsFileName)
	}
	return p, checkRanges(p.Cluster.Network, remains.Cluster.Network, "the backup")
}

// Save writes the files that were missing, and says which.
func Save(p *project.Project, out io.Writer) error {
	written, err := p.Save()
	for _, path := range written {
		_, errPrint := fmt.Fprintf(out, "Wrote %s\n", path)
		err = errors.Join(err, errPrint)
	}
	if err != nil {
		return err
	}
	return p.WriteLocalKubeconfig()
}

// FromBackup puts the cluster back to a backup, with the project that Files returned.
func FromBackup(ctx context.Context, p *project.Project, b *backups.Backup, opts Options) error {
	r, err := begin(ctx, p, opts)
	if err != nil {
		return err
	}
	defer r.router.Close()
	m := b.Manifest
	if err := r.confirm(fmt.Sprintf("Cluster %s goes back to the backup of %s. All that was written to it since is lost.", p.Cluster.Name, m.Time.Format(time.RFC3339))); err != nil {
		return err
	}
	s, err := p.Secrets()
	if err == nil {
		// The files' keys stay, so that no dropped one is accepted again. The backup's only decrypt.
		err = p.SetSecrets(s.WithKeysOf(b.Opened))
	}
	if err == nil {
		err = Save(p, r.Out)
	}
	if err != nil {
		return err
	}
	target := apply.Restore{ClusterID: m.ClusterID, Epoch: nextEpoch(time.Now(), m.Epoch, r.nodes), Generations: m.Generations}
	if err := r.enter(ctx, target, seed{node: r.nodes.Names(takesData)[0], dataEpoch: m.Epoch, backup: b}); err != nil {
		return err
	}
	return r.finish(ctx, fmt.Sprintf("Cluster %s is restored from %s.", p.Cluster.Name, b.Location))
}

// FromSurvivor rebuilds the cluster from the member that is furthest ahead. One that has a quorum needs only its config.
func FromSurvivor(ctx context.Context, p *project.Project, opts Options) error {
	r, err := begin(ctx, p, opts)
	if err != nil {
		return err
	}
	defer r.router.Close()
	data, err := r.askForData(ctx)
	if err != nil {
		return err
	}
	if hasQuorum(data, r.nodes) {
		if err := r.apply(ctx, nil); err != nil {
			return err
		}
		return r.finish(ctx, "etcd has a quorum, so nothing was restored. The nodes match the cluster file.")
	}
	name, err := chooseSurvivor(data)
	if err != nil {
		return err
	}
	d := data[name]
	if err := r.confirm(fmt.Sprintf("%s is furthest ahead: revision %d, last written %s. Whatever it had not received is lost.",
		name, d.GetRevision(), time.Unix(d.GetWritten(), 0).UTC().Format(time.RFC3339))); err != nil {
		return err
	}
	target := apply.Restore{ClusterID: d.GetClusterId(), Epoch: nextEpoch(time.Now(), d.GetEpoch(), r.nodes)}
	if err := r.enter(ctx, target, seed{node: name, dataEpoch: d.GetEpoch()}); err != nil {
		return err
	}
	return r.finish(ctx, fmt.Sprintf("Cluster %s is restored from the data of %s.", p.Cluster.Name, name))
}

func (r *run) askForData(ctx context.Context) (map[string]*recoveryv1.DataResponse, error) {
	names := r.nodes.Names(func(s apply.Seen) bool { return takesData(s) && !s.Blank })
	replies := make([]*recoveryv1.DataResponse, len(names))
	err := reach.Each(names, func(i int, name string) error {
		return r.router.Persist(ctx, name, func(why string) { r.Progress.Step(name, why) }, func(c *client.Client) (err error) {
			replies[i], err = recoveryv1.NewRecoveryServiceClient(c.Conn()).Data(ctx, &recoveryv1.DataRequest{})
			return err
		})
	})
	data := map[string]*recoveryv1.DataResponse{}
	for i, name := range names {
		if data[name] = replies[i]; replies[i].GetDamage() != "" {
			r.Progress.Step(name, "warning: its data is passed over: "+replies[i].GetDamage())
		}
	}
	return data, err
}

// confirm asks nothing if every node is blank, since nothing can be lost then.
func (r *run) confirm(what string) error {
	held, away := r.nodes.Names(apply.Seen.Configured), r.nodes.Names(silent)
	if len(held)+len(away) == 0 {
		return nil
	}
	if len(held) > 0 {
		what += fmt.Sprintf("\nThese start over from that state, and set aside any etcd data that they have: %s.", strings.Join(held, ", "))
	}
	if len(away) > 0 {
		what += fmt.Sprintf("\nThese do not answer, and do the same when they return, even if their data is newer: %s.", strings.Join(away, ", "))
	}
	if names := r.nodes.Gaining(r.project.Cluster.Trust.People); len(names) > 0 {
		what += fmt.Sprintf("\nThe cluster file gives these people access that a node does not, perhaps as they were revoked since: %s.", strings.Join(names, ", "))
	}
	return r.Confirm(what)
}

// apply leaves out the nodes that did not answer.
func (r *run) apply(ctx context.Context, target *apply.Restore) error {
	opts := r.Options.Options
	opts.Out, opts.Nodes, opts.Restore = nil, r.nodes.Names(answers), target
	return apply.Run(ctx, r.project, opts)
}

// finish rids the data of keys that were dropped since it was written.
func (r *run) finish(ctx context.Context, result string) error {
	s, err := r.project.Secrets()
	if err != nil {
		return err
	}
	if name := r.nodes.ControlPlane(); name != "" && s.Rotations > 0 {
		plane := rotate.ControlPlane{Router: r.router, Node: name, Progress: r.Progress}
		if err := plane.ForgetCAs(ctx); err != nil {
			return err
		}
		if len(s.RestoredKeys) > 0 {
			if err := r.dropRestoredKeys(ctx, plane, s.EncryptionKeys[0].Name); err != nil {
				return err
			}
		}
	}
	for _, name := range r.nodes.Names(silent) {
		result += fmt.Sprintf("\n%s did not answer, and joins when it returns. If it is gone for good: osctl remove %[1]s", name)
	}
	_, err = fmt.Fprintln(r.Out, result)
	return err
}

func (r *run) dropRestoredKeys(ctx context.Context, plane rotate.ControlPlane, current string) error {
	if err := plane.Reencrypt(ctx, current); err != nil {
		return err
	}
	if err := r.project.DropRestoredKeys(); err != nil {
		return err
	}
	return r.apply(ctx, nil)
}
