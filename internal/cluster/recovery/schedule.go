package recovery

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const (
	// schedulePoll is how soon a backup by hand, or a jump of the clock, is noticed.
	schedulePoll  = 30 * time.Second
	ledgerTimeout = 10 * time.Second
	backupTimeout = 2 * time.Hour
)

// Controllers returns the controller that keeps the schedule on the node whose member leads.
func (s *Server) Controllers() []graph.Controller {
	return []graph.Controller{{
		Name:      "backup",
		Inputs:    graph.Kinds{resources.Config, etcd.Local},
		Outputs:   graph.Kinds{resources.Notices},
		Reconcile: (&scheduler{Server: s}).reconcile,
	}}
}

type scheduler struct {
	*Server
	running atomic.Bool
}

// reconcile never waits: a failed backup is no reason to call the node unready.
func (s *scheduler) reconcile(ctx context.Context, tx *graph.Tx) error {
	s.wake.Store(new(tx.Wake))
	cfg, _ := resources.Config.Get(tx)
	if local, _ := etcd.Local.Get(tx); !local.Leader || !local.Healthy {
		resources.Notices.DeleteID(tx, "backup")
		return nil
	}
	tx.After(schedulePoll)
	// Looking before the ledger is read keeps a backup that has just ended from being made again.
	running := s.running.Load()
	l, revision, err := s.readLedger(ctx)
	if err != nil {
		return nil
	}
	now, policy := time.Now(), cfg.Settings.Backup
	if revision == 0 {
		// If this fails, the schedule begins with a later pass.
		l = ledger{Since: now}
		revision, _ = s.writeLedger(ctx, l, 0)
	}
	resources.Notices.SetID(tx, "backup", l.notices(policy, now))
	switch due := l.due(policy, cfg.Settings.Node, now); {
	case running, due.IsZero():
	case due.After(now):
		tx.After(due.Sub(now))
	default:
		s.begin(ctx, cfg, l.begun(cfg.Settings.Node, now), revision)
	}
	return nil
}

// begin makes the backup only if no other member has claimed it since the ledger was read.
func (s *scheduler) begin(ctx context.Context, cfg *document.Config, claim ledger, revision int64) {
	revision, err := s.writeLedger(ctx, claim, revision)
	if err != nil {
		slog.Warn("could not begin the scheduled backup", "error", err)
		return
	}
	s.running.Store(true)
	go func() {
		defer s.wakeScheduler()
		defer s.running.Store(false)
		limited, cancel := context.WithTimeout(ctx, backupTimeout)
		defer cancel()
		_, failure := s.keep(limited)
		_, err := s.writeLedger(ctx, claim.ended(failure, time.Now()), revision)
		if err = errors.Join(failure, err); err != nil {
			slog.Warn("the scheduled backup failed", "node", cfg.Settings.Node, "error", err)
		}
	}()
}

func (s *Server) wakeScheduler() {
	if wake := s.wake.Load(); wake != nil {
		(*wake)()
	}
}

// noteSuccess lets a backup that someone asked for stand for one that has failed or is overdue.
func (s *Server) noteSuccess(ctx context.Context) {
	cfg, _ := resources.Config.Get(s.Graph)
	now := time.Now()
	if l, revision, err := s.readLedger(ctx); err == nil && l.Running == "" && len(l.notices(cfg.Settings.Backup, now)) > 0 {
		// If this fails, the schedule only makes one more.
		_, _ = s.writeLedger(ctx, ledger{Since: now, Good: true}, revision)
		s.wakeScheduler()
	}
}

func (s *Server) readLedger(ctx context.Context) (l ledger, revision int64, err error) {
	client, err := s.Etcd.Cluster()
	if err != nil {
		return l, 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	got, err := client.Get(ctx, ledgerKey)
	if err != nil || len(got.Kvs) == 0 {
		return l, 0, err
	}
	// One that is damaged reads as long ago, which has a backup made and the ledger replaced.
	_ = json.Unmarshal(got.Kvs[0].Value, &l)
	return l, got.Kvs[0].ModRevision, nil
}

func (s *Server) writeLedger(ctx context.Context, l ledger, revision int64) (int64, error) {
	l.Version = 1
	value, err := json.Marshal(l)
	client, errClient := s.Etcd.Cluster()
	if err := errors.Join(err, errClient); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	result, err := client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(ledgerKey), "=", revision)).Then(clientv3.OpPut(ledgerKey, string(value))).Commit()
	if err != nil {
		return 0, etcd.WriteFailure(err)
	}
	if !result.Succeeded {
		return 0, errors.New("another member has taken over the schedule")
	}
	return result.Header.Revision, nil
}
