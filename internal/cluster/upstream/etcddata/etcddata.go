// Package etcddata works on the files of an etcd member that is not running. It
// is a process of its own, since etcd's packages panic on a damaged database.
package etcddata

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"time"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.uber.org/zap"
)

// lockPatience is for a member that keeps starting and exiting.
const lockPatience = 5 * time.Second

// Main prints the revision of the database that -db names or, given -data-dir,
// makes a new member of it there.
func Main() int {
	var cfg snapshot.RestoreConfig
	flags := flag.NewFlagSet("etcd-data", flag.ExitOnError)
	flags.StringVar(&cfg.SnapshotPath, "db", "", "a snapshot, or a member's database")
	flags.StringVar(&cfg.OutputDataDir, "data-dir", "", "the folder of the new member")
	flags.StringVar(&cfg.Name, "name", "", "the new member's name")
	peerURL := flags.String("peer-url", "", "the new member's peer URL")
	flags.StringVar(&cfg.InitialClusterToken, "token", "", "the new cluster's token")
	flags.Uint64Var(&cfg.RevisionBump, "bump", 0, "how far the revision jumps")
	err := flags.Parse(os.Args[1:])
	if cfg.OutputDataDir == "" {
		err = errors.Join(err, printRevision(os.Stdout, cfg.SnapshotPath))
	} else {
		err = errors.Join(err, restore(cfg, *peerURL))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func restore(cfg snapshot.RestoreConfig, peerURL string) error {
	cfg.PeerURLs, cfg.InitialCluster = []string{peerURL}, cfg.Name+"="+peerURL
	// A member's own database has no hash, and machined has checked a snapshot's.
	cfg.SkipHashCheck, cfg.MarkCompacted = true, true
	if err := snapshot.NewV3(zap.NewNop()).Restore(cfg); err != nil {
		return err
	}
	db, err := bbolt.Open(datadir.ToBackendFileName(cfg.OutputDataDir), 0o600, &bbolt.Options{Timeout: lockPatience, NoFreelistSync: true})
	if err != nil {
		return err
	}
	// Alarms are about members that are gone, and would keep the new one from serving.
	return errors.Join(db.Update(func(tx *bbolt.Tx) error {
		if tx.Bucket(schema.Alarm.Name()) == nil {
			return nil
		}
		return tx.DeleteBucket(schema.Alarm.Name())
	}), db.Close())
}

func printRevision(out io.Writer, path string) error {
	db, err := bbolt.Open(path, 0o400, &bbolt.Options{ReadOnly: true, Timeout: lockPatience})
	if err != nil {
		return err
	}
	return errors.Join(db.View(func(tx *bbolt.Tx) error {
		var faults error
		for fault := range tx.Check() {
			if faults == nil {
				faults = fault
			}
		}
		keys := tx.Bucket(schema.Key.Name())
		if faults != nil || keys == nil {
			return errors.Join(errors.New("the database is not whole"), faults)
		}
		var revision int64
		if last, _ := keys.Cursor().Last(); last != nil {
			revision = mvcc.BytesToRev(last).Main
		}
		_, err := fmt.Fprintln(out, revision)
		return err
	}), db.Close())
}
