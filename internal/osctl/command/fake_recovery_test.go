package command_test

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"io"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/backup"
	"github.com/keelson-os/keelson/internal/chunks"
	recoveryv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/recovery/v1"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// clusterData is what etcd holds.
type clusterData struct {
	// epoch is zero until a restore.
	epoch uint64
	// key has encrypted the Secrets. It is "" for the first.
	key      string
	noQuorum bool
	// holdouts are the pods that lack a new CA or token.
	holdouts []string
	backups  int
}

func (d clusterData) keyName() string { return cmp.Or(d.key, "key1") }

// snapshot is larger than what gRPC sends before the other side reads.
func (d clusterData) snapshot() []byte {
	db := []byte(d.keyName() + "\n" + strings.Repeat("x", 1<<20))
	sum := sha256.Sum256(db)
	return append(db, sum[:]...)
}

func (l *lab) applied() {
	if l.onChange != nil {
		l.onChange()
	}
}

func (m *machine) decrypts(key string) bool {
	return slices.ContainsFunc(m.config.Secrets.ControlPlane.EncryptionKeys, func(k document.EncryptionKey) bool { return k.Name == key })
}

// recoverer follows recovery.proto. Its backups are real ones.
type recoverer struct {
	recoveryv1.UnimplementedRecoveryServiceServer
	m *machine
}

func (r recoverer) write() (name string, data []byte, err error) {
	l, cfg := r.m.lab, r.m.config
	l.data.backups++
	db := l.data.snapshot()
	contents := backup.Contents{Trust: cfg.Bundle.Trust, Secrets: cfg.Secrets.Sealed, Settings: map[string]document.Envelope{}, Manifest: backup.Manifest{
		Cluster: cfg.Trust.Cluster, TrustID: cfg.Trust.TrustID, ClusterID: "c1", Epoch: cfg.Trust.Epoch, Node: r.m.name, Release: "v1.2.3",
		Time: time.Date(2030, time.January, 1, l.data.backups, 0, 0, 0, time.UTC), SnapshotSize: int64(len(db)), Generations: map[string]uint64{},
	}}
	for name, m := range l.machines {
		if m.config != nil {
			contents.Settings[name], contents.Manifest.Generations[name] = m.config.Bundle.Settings, m.config.Settings.Generation
		}
	}
	var file bytes.Buffer
	err = backup.Write(&file, cfg, contents, bytes.NewReader(db))
	return contents.Manifest.Stored().Name(), file.Bytes(), err
}

func (r recoverer) Backup(context.Context, *recoveryv1.BackupRequest) (*recoveryv1.BackupResponse, error) {
	defer r.m.lock()()
	name, data, err := r.write()
	r.m.backups = map[string][]byte{name: data}
	return &recoveryv1.BackupResponse{Locations: []string{r.m.name + ":" + name}}, err
}

func (r recoverer) Download(request *recoveryv1.DownloadRequest, stream recoveryv1.RecoveryService_DownloadServer) (err error) {
	var data []byte
	r.m.lab.do(func() {
		if data = r.m.backups[request.GetName()]; request.GetName() == "" {
			_, data, err = r.write()
		} else if data == nil {
			err = status.Error(codes.FailedPrecondition, "the node has no such backup")
		}
	})
	if err == nil {
		_, err = chunks.Writer(func(part []byte) error { return stream.Send(&recoveryv1.DownloadResponse{Data: part}) }).Write(data)
	}
	return err
}

func (r recoverer) ListBackups(context.Context, *recoveryv1.ListBackupsRequest) (*recoveryv1.ListBackupsResponse, error) {
	defer r.m.lock()()
	reply := &recoveryv1.ListBackupsResponse{}
	for name, data := range r.m.backups {
		reply.Backups = append(reply.Backups, &recoveryv1.StoredBackup{Name: name, Size: int64(len(data))})
	}
	return reply, nil
}

func (r recoverer) Data(context.Context, *recoveryv1.DataRequest) (*recoveryv1.DataResponse, error) {
	defer r.m.lock()()
	data := r.m.lab.data
	return &recoveryv1.DataResponse{ClusterId: "c1", Epoch: max(data.epoch, 1), Revision: r.m.revision, Quorum: !data.noQuorum}, nil
}

func (r recoverer) Seed(stream recoveryv1.RecoveryService_SeedServer) error {
	request, err := stream.Recv()
	if err != nil {
		return err
	}
	l, early := r.m.lab, false
	if l.do(func() { early = r.m.config.Trust.Epoch != request.GetEpoch() }); early {
		return status.Error(codes.Unavailable, "the node has yet to get the restore's config")
	}
	db, err := io.ReadAll(chunks.NewReader(nil, func() ([]byte, error) {
		next, err := stream.Recv()
		return next.GetData(), err
	}))
	if err != nil {
		return err
	}
	defer r.m.lock()()
	switch sum := sha256.Sum256(db); {
	case l.refusal != "":
		return status.Error(codes.FailedPrecondition, l.refusal)
	case bytes.Equal(sum[:], request.GetSha256()):
		l.data.key, _, _ = strings.Cut(string(db), "\n")
	case len(db) > 0:
		return status.Error(codes.FailedPrecondition, "the snapshot is not the one that was verified")
	}
	l.founded, l.data.epoch, l.data.noQuorum, l.journal = true, request.GetEpoch(), false, append(l.journal, "seed "+r.m.name)
	l.applied()
	return stream.SendAndClose(&recoveryv1.SeedResponse{})
}

func (r recoverer) Holdouts(context.Context, *recoveryv1.HoldoutsRequest) (*recoveryv1.HoldoutsResponse, error) {
	defer r.m.lock()()
	return &recoveryv1.HoldoutsResponse{Pods: r.m.lab.data.holdouts}, nil
}

func (r recoverer) Reencrypt(_ context.Context, request *recoveryv1.ReencryptRequest) (*recoveryv1.ReencryptResponse, error) {
	defer r.m.lock()()
	switch data := &r.m.lab.data; {
	case r.m.config.Secrets.ControlPlane.EncryptionKeys[0].Name != request.GetKey(), !r.m.decrypts(data.keyName()):
		return nil, status.Error(codes.FailedPrecondition, "the node lacks a key")
	case data.keyName() != request.GetKey():
		data.key = request.GetKey()
		return &recoveryv1.ReencryptResponse{Rewritten: 1}, nil
	}
	return &recoveryv1.ReencryptResponse{}, nil
}

func (r recoverer) ForgetCAs(context.Context, *recoveryv1.ForgetCAsRequest) (*recoveryv1.ForgetCAsResponse, error) {
	defer r.m.lock()()
	r.m.lab.journal = append(r.m.lab.journal, "forget CAs")
	return &recoveryv1.ForgetCAsResponse{}, nil
}
