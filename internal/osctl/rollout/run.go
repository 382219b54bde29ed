package rollout

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	"github.com/keelson-os/keelson/internal/osctl/slot"
	"github.com/keelson-os/keelson/internal/pace"
	rolloutv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/rollout/v1"
)

// Options describe one run.
type Options struct {
	Project  *project.Project
	Router   *reach.Router
	Progress *cli.Progress
	// Source is the image to move to. Without one, the run is a rollback.
	Source *slot.Source
	// Field is how the cluster file is to name Source.
	Field          string
	MaxUnavailable int
	// DrainTimeout is how long the pods of one node may take to leave.
	DrainTimeout time.Duration
	DryRun       bool
}

type run struct {
	Options
	cluster *cluster
	goal    Goal
	lease   lease
	record  *rolloutv1.Record
	result  *Result
	// wereReady are the nodes that were ready when the run began.
	wereReady []string
}

// step reports what concerns no single node.
func (r *run) step(text string) { r.Progress.Step("cluster", text) }

// Run moves the cluster. The result is nil if no plan was made, and otherwise
// says how far the run came, even with an error.
func Run(ctx context.Context, o Options) (*Result, error) {
	r := &run{
		Options: o, cluster: &cluster{project: o.Project, router: o.Router},
		goal: Goal{Rollback: o.Source == nil, MaxUnavailable: o.MaxUnavailable}, result: &Result{DryRun: o.DryRun},
	}
	if o.Source != nil {
		info, err := o.Source.Info(ctx)
		if err != nil {
			return nil, err
		}
		r.goal.Release = info.Statement.Release
	}
	if o.DryRun {
		return r.result, r.dryRun(ctx)
	}
	err := r.leased(ctx)
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("%w\nThe same command goes on from here", err)
	}
	if r.result.Nodes == nil {
		return nil, err
	}
	return r.result, err
}

func (r *run) dryRun(ctx context.Context) error {
	v, p := r.plan(ctx)
	if holder := v.Survey.GetHolder(); holder != "" {
		p.Blockers = append(p.Blockers, Blocker{Reason: rival(holder).Error()})
	}
	r.result.describe(v, r.goal, p)
	return p.err()
}

func (r *run) leased(ctx context.Context) error {
	if err := r.awaitServer(ctx); err != nil {
		return err
	}
	var err error
	if r.lease, err = acquire(ctx, r.cluster, r.holder(), r.step); err != nil {
		return err
	}
	defer r.lease.release(ctx)
	var keeping sync.WaitGroup
	defer keeping.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	keeping.Go(func() { r.lease.keep(ctx, stop) })
	return r.roll(ctx)
}

func (r *run) holder() string {
	// Either may be unknown, and the words are only a hint.
	person, _, _ := r.Project.Person()
	host, _ := os.Hostname()
	return fmt.Sprintf("by %s on %s, process %d", person, host, os.Getpid())
}

func (r *run) roll(ctx context.Context) error {
	v, err := r.clear(ctx)
	if err != nil {
		return err
	}
	for _, warning := range slices.Concat(r.result.OneWay, r.result.Warnings) {
		r.step("warning: " + warning)
	}
	r.wereReady = v.ready()
	r.record = r.nextRecord(ctx, v.Survey.GetRecord())
	if len(r.result.Waves) > 0 {
		if err := r.lease.confirm(ctx, r.record); err != nil {
			return err
		}
		if err := r.stage(ctx, v); err != nil {
			return err
		}
		if err := r.snapshot(ctx, v); err != nil {
			return err
		}
	}
	r.result.Snapshot = r.record.GetSnapshot()
	expected := r.wereReady
	if v.interrupted() {
		// The nodes may be waiting for the server that the last run took down.
		expected = v.Survey.GetJoined()
	}
	if err := r.waves(ctx, expected); err != nil {
		return err
	}
	// The file comes first: once the record is finished, a rollback would go the other way.
	fileErr := r.writeImage()
	r.record.Finished = true
	return errors.Join(fileErr, r.lease.confirm(ctx, r.record))
}

// waves gives the expected nodes some time to be ready, before their turn and at the end.
func (r *run) waves(ctx context.Context, expected []string) error {
	for since := time.Now(); ; {
		v := r.cluster.look(ctx, false)
		wave, awaited := Next(v, r.goal)
		if awaited == "" && time.Since(since) < recoveryPatience {
			awaited = recovering(v, r.goal, wave, expected)
		}
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case awaited != "":
			if err := r.pause(ctx, since, awaited); err != nil {
				return err
			}
		case len(wave) > 0:
			if err := r.wave(ctx, v, wave); err != nil {
				return err
			}
			since = time.Now()
		default:
			r.record.Moving = nil
			return nil
		}
	}
}

func (r *run) pause(ctx context.Context, since time.Time, awaited string) error {
	if time.Since(since) > pausePatience {
		return fmt.Errorf("gave up after %s of waiting for %s", pausePatience, awaited)
	}
	r.step("waiting for " + awaited)
	if !reach.Sleep(ctx, pace.Since(lookInterval, since)) {
		return fmt.Errorf("%w while waiting for %s", context.Cause(ctx), awaited)
	}
	return nil
}

// wave lets every node finish, even if another fails: one that is left halfway would stay cordoned.
func (r *run) wave(ctx context.Context, v View, names []string) error {
	r.record.Moving = names
	if err := r.lease.confirm(ctx, r.record); err != nil {
		return err
	}
	r.cluster.moving.Store(&names)
	defer r.cluster.moving.Store(nil)
	err := reach.Each(names, func(_ int, name string) error {
		err := r.move(ctx, v, v.node(name))
		r.result.moved(name, err)
		return err
	})
	if ctx.Err() != nil {
		return err
	}
	r.record.Moving = nil
	return errors.Join(err, r.lease.confirm(ctx, r.record))
}
