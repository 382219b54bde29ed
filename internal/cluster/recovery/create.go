package recovery

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/keelson-os/keelson/internal/backup"
	"github.com/keelson-os/keelson/internal/backup/s3"
	"github.com/keelson-os/keelson/internal/chunks"
	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/cluster/outside"
	"github.com/keelson-os/keelson/internal/cluster/registry"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/version"
	recoveryv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/recovery/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// write streams a new backup of the node's own member.
func (s *Server) write(ctx context.Context, cfg *document.Config, out io.Writer) (backup.Stored, error) {
	cluster, _ := resources.Cluster.Get(s.Graph)
	switch local, answers := etcd.Local.Get(s.Graph); {
	case !answers || local.Learner:
		return backup.Stored{}, errNoMember
	case local.Corrupt:
		return backup.Stored{}, errors.New("etcd's members differ in their data, so a backup could not be trusted; see: osctl status")
	case len(cfg.Secrets.Sealed) == 0:
		return backup.Stored{}, errors.New("the node has no copy of secrets.age to put in a backup; have an admin run: osctl apply-config")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	self := cfg.Settings.Node
	contents := backup.Contents{Trust: cfg.Bundle.Trust, Secrets: cfg.Secrets.Sealed, Manifest: backup.Manifest{
		Cluster: cfg.Trust.Cluster, TrustID: cfg.Trust.TrustID, ClusterID: cluster.ID, Epoch: cluster.Epoch,
		Time: time.Now().UTC().Truncate(time.Second), Node: self, Release: version.Version,
	}}
	member, err := s.Etcd.Own(self)
	var snapshot io.Reader
	if err == nil {
		snapshot, contents.Manifest.SnapshotSize, err = s.Etcd.SizedSnapshot(ctx, self)
	}
	if err == nil {
		// Read after the snapshot was fixed, no generation is below the snapshot's.
		contents.Manifest.Generations, contents.Settings, err = registry.Configs(ctx, member)
	}
	if err != nil {
		return backup.Stored{}, fmt.Errorf("etcd gave no snapshot: %s", client.Message(err))
	}
	contents.Settings[self] = cfg.Bundle.Settings
	if err := backup.Write(out, cfg, contents, snapshot); err != nil {
		return backup.Stored{}, fmt.Errorf("the backup broke off: %s", client.Message(err))
	}
	// The keys in it have to be those that the snapshot's Secrets need.
	if now, _ := resources.Config.Get(s.Graph); now.Trust.Rotations != cfg.Trust.Rotations {
		return backup.Stored{}, errors.New("the keys were rotated meanwhile; make the backup again")
	}
	return contents.Manifest.Stored(), nil
}

// keep makes a backup, stores it where the config says, and only then removes old
// ones there. It returns the places that have it, even if another failed.
func (s *Server) keep(ctx context.Context) (locations []string, err error) {
	if _, err := resources.Volume.NeedID(s.Graph, layout.PartitionData); err != nil {
		return nil, err
	}
	s.keeping.Lock()
	defer s.keeping.Unlock()
	cfg, _ := resources.Config.Get(s.Graph)
	policy := cfg.Settings.Backup
	draft, err := localFolder.draft()
	if err != nil {
		return nil, err
	}
	defer func() { _, _ = draft.Close(), os.Remove(draft.Name()) }() // A draft that was kept is gone.
	made, err := s.write(ctx, cfg, draft)
	if err != nil {
		return nil, err
	}
	if policy.KeptLocally() {
		if err = localFolder.keep(draft, made, policy); err == nil {
			locations = append(locations, cfg.Settings.Node+":"+made.Name())
		}
	}
	if policy.S3.Bucket != "" {
		location, errS3 := upload(ctx, cfg, draft, made)
		if err = errors.Join(err, errS3); location != "" {
			locations = append(locations, location)
		}
	}
	for _, location := range locations {
		slog.Info("made a backup", "location", location)
	}
	return locations, err
}

func upload(ctx context.Context, cfg *document.Config, file *os.File, made backup.Stored) (location string, err error) {
	keys, policy := cfg.Secrets.S3, cfg.Settings.Backup
	if keys.AccessKey == "" {
		return "", errors.New("the node has no S3 credentials; have an admin run osctl backup credentials, then osctl apply-config")
	}
	store, err := s3.Open(policy.S3, s3.Access{AccessKey: keys.AccessKey, SecretKey: keys.SecretKey, CAs: cfg.Settings.Spec.ExtraCAs, Proxy: outside.Proxy(cfg)})
	if err != nil {
		return "", err
	}
	defer store.Close()
	info, err := file.Stat()
	if err == nil {
		err = store.Put(ctx, made.Name(), io.NewSectionReader(file, 0, info.Size()), info.Size())
	}
	if err != nil {
		return "", err
	}
	all, err := store.List(ctx, made.ClusterID)
	for _, old := range backup.Expired(all, made, policy) {
		if err == nil {
			err = store.Remove(ctx, old.Name())
		}
	}
	if err != nil {
		err = fmt.Errorf("it is stored, but old ones were not removed: %w", err)
	}
	return store.URL(made.Name()), err
}

// Backup implements recoveryv1.RecoveryServiceServer.
func (s *Server) Backup(ctx context.Context, _ *recoveryv1.BackupRequest) (*recoveryv1.BackupResponse, error) {
	locations, err := s.keep(ctx)
	if err != nil && len(locations) > 0 {
		err = fmt.Errorf("%w\nThe backup is in %s", err, locations[0])
	}
	if err != nil {
		return nil, refusal(err)
	}
	s.noteSuccess(ctx)
	return &recoveryv1.BackupResponse{Locations: locations}, nil
}

// Download implements recoveryv1.RecoveryServiceServer.
func (s *Server) Download(request *recoveryv1.DownloadRequest, stream recoveryv1.RecoveryService_DownloadServer) error {
	out := chunks.Writer(func(data []byte) error { return stream.Send(&recoveryv1.DownloadResponse{Data: data}) })
	if request.GetName() != "" {
		return refusal(localFolder.copy(request.GetName(), out))
	}
	cfg, _ := resources.Config.Get(s.Graph)
	_, err := s.write(stream.Context(), cfg, out)
	return refusal(err)
}

// ListBackups implements recoveryv1.RecoveryServiceServer.
func (s *Server) ListBackups(context.Context, *recoveryv1.ListBackupsRequest) (*recoveryv1.ListBackupsResponse, error) {
	reply := &recoveryv1.ListBackupsResponse{}
	for _, stored := range localFolder.list() {
		reply.Backups = append(reply.Backups, &recoveryv1.StoredBackup{Name: stored.Name(), Size: stored.Size})
	}
	return reply, nil
}
