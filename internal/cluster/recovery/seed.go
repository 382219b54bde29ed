package recovery

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/internal/chunks"
	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/cluster/join"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/resources"
	recoveryv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/recovery/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const receivedFile = layout.DataDir + "/lib/keelson/restoring.db"

// data returns the node's latest member that has voted or was restored.
func (s *Server) data() (d join.Data, current, found bool) {
	cluster, _ := resources.Cluster.Get(s.Graph)
	if seat, _ := etcd.OwnSeat.Get(s.Graph); seat != nil && (seat.Voted || seat.Restored) {
		return join.Data{Cluster: cluster, Seat: *seat}, true, true
	}
	d, found = join.Former.Get(s.Graph)
	return d, false, found
}

// Data implements recoveryv1.RecoveryServiceServer.
func (s *Server) Data(ctx context.Context, _ *recoveryv1.DataRequest) (*recoveryv1.DataResponse, error) {
	if _, read := etcd.OwnSeat.Get(s.Graph); !read {
		return nil, notYet("the node is still starting")
	}
	d, current, found := s.data()
	if !found {
		return &recoveryv1.DataResponse{}, nil
	}
	local, _ := etcd.Local.Get(s.Graph)
	reply := &recoveryv1.DataResponse{ClusterId: d.Cluster.ID, Epoch: d.Cluster.Epoch, Quorum: current && local.Healthy}
	info, err := os.Stat(d.Seat.Database())
	if err != nil {
		reply.Damage = "its database is gone"
		return reply, nil
	}
	reply.Written = info.ModTime().Unix()
	// A member that runs holds a lock on its database, and has applied what its log held.
	if service, _ := resources.Service.GetID(s.Graph, resources.Etcd); current && !etcd.Damaged(service) && service.Exits < 2 {
		if reply.Revision, err = etcd.RunningRevision(ctx); err != nil {
			return nil, notYet("etcd is still starting")
		}
	} else if reply.Revision, err = etcd.StoredRevision(ctx, d.Seat.Database()); err != nil {
		reply.Damage = "its database cannot be read: " + err.Error()
	}
	return reply, nil
}

// Seed implements recoveryv1.RecoveryServiceServer.
func (s *Server) Seed(stream recoveryv1.RecoveryService_SeedServer) error {
	request, err := stream.Recv()
	if err != nil {
		return err
	}
	s.seeding.Lock()
	defer s.seeding.Unlock()
	cfg, _ := resources.Config.Get(s.Graph)
	cluster := resources.ClusterIdentity{ID: cfg.Trust.ClusterID, Epoch: cfg.Trust.Epoch}
	switch {
	case cluster.Epoch < request.GetEpoch():
		return notYet("the node has yet to get the restore's config")
	case cluster.Epoch > request.GetEpoch() || cluster.ID == "":
		return refusal(errors.New("another restore has begun since this one; let that finish"))
	case !cfg.Settings.Spec.Roles.Has(config.RoleEtcd):
		return refusal(errors.New("the node has no etcd role"))
	case !join.Planted(cluster):
		if err := s.plant(stream, request, cfg.Settings.Node, cluster); err != nil {
			return refusal(err)
		}
	}
	return stream.SendAndClose(&recoveryv1.SeedResponse{})
}

func (s *Server) plant(stream recoveryv1.RecoveryService_SeedServer, request *recoveryv1.SeedRequest, self string, cluster resources.ClusterIdentity) error {
	if err := s.vacant(cluster); err != nil {
		return err
	}
	if err := etcd.MakeRoom(); err != nil {
		// There may be room enough as it is.
		slog.Warn("could not move earlier members' data", "error", err)
	}
	db := receivedFile
	if sum := request.GetSha256(); len(sum) > 0 {
		defer func() { _ = os.Remove(receivedFile) }() // The next restore overwrites what stays.
		if err := receive(receivedFile, sum, chunks.NewReader(request.GetData(), func() ([]byte, error) {
			next, err := stream.Recv()
			return next.GetData(), err
		})); err != nil {
			return err
		}
	} else if own, _, _ := s.data(); own.Cluster == (resources.ClusterIdentity{ID: cluster.ID, Epoch: request.GetDataEpoch()}) {
		db = own.Seat.Database()
	} else {
		return errors.New("the node no longer has the data that it reported; run the command again")
	}
	seat, err := etcd.Restore(stream.Context(), db, request.GetDataEpoch(), self, cluster)
	if err != nil {
		return fmt.Errorf("etcd cannot start from this data: %w; if the ETCD partition is too small, use a larger disk, and else another backup", err)
	}
	slog.Info("restored etcd's data", "epoch", cluster.Epoch)
	return join.Plant(join.Data{Cluster: cluster, Seat: seat})
}

// vacant returns nil once the node is in the new epoch, and its old member has stopped.
func (s *Server) vacant(cluster resources.ClusterIdentity) error {
	now, _ := resources.Cluster.Get(s.Graph)
	seat, read := etcd.OwnSeat.Get(s.Graph)
	_, runs := resources.Service.GetID(s.Graph, resources.Etcd)
	_, answers := etcd.Local.Get(s.Graph)
	_, mounted := resources.Volume.GetID(s.Graph, layout.PartitionData)
	if now != cluster || !read || seat != nil || runs || answers || !mounted {
		return notYet("its earlier etcd member has yet to stop")
	}
	return nil
}

func receive(path string, sum []byte, data io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	hash := sha256.New()
	_, err = io.Copy(io.MultiWriter(file, hash), data)
	if err = errors.Join(err, file.Close()); err == nil && !bytes.Equal(hash.Sum(nil), sum) {
		return errors.New("the snapshot is not the one that was verified; run the command again")
	}
	return err
}
