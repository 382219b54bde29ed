package join

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/internal/version"
	clusterv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/cluster/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const (
	admitTimeout   = 15 * time.Second
	learnerTimeout = 30 * time.Second
	retryInterval  = 200 * time.Millisecond
	// recheckInterval is how soon a node notices that it was removed or replaced.
	recheckInterval = 10 * time.Second
	troubleInterval = time.Second
)

// situation is all that could change a server's answer, as far as the node can see.
type situation struct {
	config    *document.Config
	state     state
	addresses resources.AddressSet
	record    resources.Record
	healthy   bool
	damaged   bool
}

// enterIfDue spares the server a call for every unrelated change of an input.
func (j *joiner) enterIfDue(ctx context.Context, tx *graph.Tx, cfg *document.Config, name string) error {
	own, _ := resources.Addresses.Get(tx)
	records, _ := resources.Records.Get(tx)
	local, _ := etcd.Local.Get(tx)
	now := situation{cfg, j.state, own, records[cfg.Settings.Node], local.Healthy, j.damaged(tx)}
	interval := recheckInterval
	if j.state.Seat != nil && !local.Healthy {
		interval = troubleInterval
	}
	if left := interval - time.Since(j.settledAt); left > 0 && reflect.DeepEqual(now, j.settled) {
		tx.After(left)
		return nil
	}
	tx.After(interval)
	err := j.enter(ctx, tx, cfg, name)
	if err == nil {
		j.settled, j.settledAt = now, time.Now()
	}
	return err
}

// enter has the named server admit the node, and give it a seat in etcd if it needs one.
func (j *joiner) enter(ctx context.Context, tx *graph.Tx, cfg *document.Config, name string) error {
	conn := j.servers.Conn(name)
	if conn == nil {
		tx.After(retryInterval)
		return j.standing(cfg, name+" has stopped answering")
	}
	server := clusterv1.NewClusterServiceClient(conn)
	reply, err := askAdmission(ctx, tx, cfg, server)
	if err != nil {
		tx.After(troubleInterval)
		return j.standing(cfg, name+": "+client.Message(err))
	}
	if err := j.takeAnswer(tx, cfg, reply); err != nil {
		return err
	}
	switch wanted := cfg.Settings.Spec.Roles.Has(config.RoleEtcd); {
	case j.state.Refusal != nil:
		return j.standing(cfg, name+" refuses it")
	case j.damaged(tx):
		// The answer came from a quorum, so the others have all that was acknowledged.
		slog.Warn("etcd's files are damaged, so the node joins as a new member")
		tx.After(retryInterval)
		return errors.Join(j.commit(tx, j.state.leaveSeat()), wait.For("a new etcd member in place of the damaged one"))
	case wanted && j.state.Seat == nil:
		return j.takeSeat(ctx, tx, server)
	case !wanted && j.state.Seat != nil:
		// ApplyConfig takes the member out first, but a rollback or a new claim can also drop the role.
		tx.After(troubleInterval)
		return wait.For("etcd to let this node's member go, which needs a quorum of other members")
	}
	return nil
}

func (j *joiner) damaged(tx *graph.Tx) bool {
	service, _ := resources.Service.GetID(tx, resources.Etcd)
	return j.state.Seat != nil && j.state.Seat.Voted && etcd.Damaged(service)
}

func askAdmission(ctx context.Context, tx *graph.Tx, cfg *document.Config, server clusterv1.ClusterServiceClient) (*clusterv1.AdmitResponse, error) {
	request := &clusterv1.AdmitRequest{Settings: cfg.Bundle.Settings, Version: version.Version}
	own, _ := resources.Addresses.Get(tx)
	for _, ip := range own.Node {
		request.Addresses = append(request.Addresses, ip.String())
	}
	ctx, cancel := context.WithTimeout(ctx, admitTimeout)
	defer cancel()
	return server.Admit(ctx, request)
}

func (j *joiner) takeAnswer(tx *graph.Tx, cfg *document.Config, reply *clusterv1.AdmitResponse) error {
	next := j.state
	if generation := reply.GetAdmissionGeneration(); generation != 0 {
		next.Refusal = &resources.Refusal{Generation: generation, Removed: reply.GetRemoved()}
	} else {
		next.Cluster = resources.ClusterIdentity{ID: reply.GetClusterId(), Epoch: reply.GetEpoch()}
		next.Admitted, next.Refusal = cfg.Settings.Generation, nil
		// Settings on trial were not offered.
		next.Highest = max(next.Highest, cfg.Kept().Generation)
	}
	if needed := reply.GetNeedsVersion(); needed != "" {
		next.Admitted, next.Refusal = 0, &resources.Refusal{NeedsVersion: needed}
	}
	seat := next.Seat
	if seat == nil || seat.ID == 0 || slices.Contains(reply.GetEtcdMembers(), seat.ID) {
		return j.commit(tx, next)
	}
	slog.Info("etcd no longer lists this node's member")
	if err := j.commit(tx, next.leaveSeat()); err != nil || seat.Voted {
		return err
	}
	// What a learner holds is never the last copy.
	return os.RemoveAll(seat.Dir())
}

func (j *joiner) takeSeat(ctx context.Context, tx *graph.Tx, server clusterv1.ClusterServiceClient) error {
	if _, runs := resources.Service.GetID(tx, resources.Etcd); runs {
		return wait.For("the earlier etcd member to stop")
	}
	if err := etcd.MakeRoom(); err != nil {
		// There may be room enough as it is.
		slog.Warn("could not move earlier members' data", "error", err)
	}
	ctx, cancel := context.WithTimeout(ctx, learnerTimeout)
	defer cancel()
	began := time.Now()
	reply, err := server.AddLearner(ctx, &clusterv1.AddLearnerRequest{})
	if err != nil {
		tx.After(j.pacer.Pause(retryInterval, time.Since(began)))
		return wait.For("its turn to join etcd: %s", client.Message(err))
	}
	next := j.state
	next.Seat = &etcd.Seat{ID: reply.GetMemberId(), Folder: fmt.Sprintf("member-%x", reply.GetMemberId()), InitialCluster: reply.GetInitialCluster()}
	tx.After(troubleInterval)
	return errors.Join(j.commit(tx, next), wait.For("etcd to start as a learner"))
}
