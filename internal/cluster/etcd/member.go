package etcd

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/service"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const healthURL = "http://127.0.0.1:2381"

// member runs the etcd service for as long as the node has a seat, even after
// the node was removed: its vote may be needed to take it out.
type member struct {
	disruptions *Disruptions
	// restarted ends the disruption for a change of flags, if one is under way.
	restarted func()
}

func (m *member) controller() graph.Controller {
	return graph.Controller{
		Name: "etcd",
		Inputs: graph.Kinds{
			resources.Config, resources.Cluster, resources.Volume, resources.Host,
			resources.Credentials, resources.Service, OwnSeat,
		},
		Outputs:     graph.Kinds{resources.ServiceSpec},
		Reconcile:   m.reconcile,
		Stop:        func(_ context.Context, tx *graph.Tx) error { return service.Off(tx, resources.Etcd) },
		StopTimeout: 40 * time.Second,
		Outlasts:    []string{"control-plane", "containerd"},
	}
}

func (m *member) reconcile(ctx context.Context, tx *graph.Tx) error {
	seat, err := OwnSeat.Need(tx)
	if err != nil {
		return err
	}
	if seat == nil {
		m.endRestart()
		return service.Off(tx, resources.Etcd)
	}
	cfg, errConfig := resources.Config.Need(tx)
	cluster, errCluster := resources.Cluster.Need(tx)
	files, errFiles := resources.Credentials.NeedID(tx, MemberCredentials)
	volume, errVolume := resources.Volume.NeedID(tx, layout.PartitionEtcd)
	_, errHost := resources.Host.Need(tx)
	if err := errors.Join(errConfig, errCluster, errFiles, errVolume, errHost); err != nil {
		return err
	}
	if err := files.Current(cfg); err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(seat.Dir(), 0o700), os.Chown(seat.Dir(), resources.UserEtcd, resources.UserEtcd)); err != nil {
		return err
	}
	spec := memberSpec(cfg.Settings, cluster, *seat, files, quotaFor(volume.Bytes))
	running, _ := resources.Service.GetID(tx, resources.Etcd)
	switch {
	case running.PID == 0, slices.Equal(running.Spec.Args, spec.Args) && maps.Equal(running.Spec.Files, spec.Files) && running.Spec.Stamp == spec.Stamp:
		m.endRestart()
	case m.restarted == nil:
		if m.restarted, err = m.disruptions.Stop(ctx, cfg.Settings.Node, "a change of its flags or CAs", true); err != nil {
			tx.After(idlePoll)
			return wait.For("its turn to restart etcd with new flags: %v", err)
		}
	}
	resources.ServiceSpec.SetID(tx, resources.Etcd, spec)
	return nil
}

func (m *member) endRestart() {
	if m.restarted != nil {
		m.restarted()
		m.restarted = nil
	}
}

func memberSpec(settings document.Settings, cluster resources.ClusterIdentity, seat Seat, files resources.CredentialFiles, quota uint64) resources.Spec {
	flags := map[string]string{
		"name":                        settings.Node,
		"data-dir":                    seat.Dir(),
		"listen-client-urls":          clientURL("0.0.0.0"),
		"listen-peer-urls":            PeerURL("0.0.0.0"),
		"listen-metrics-urls":         healthURL,
		"advertise-client-urls":       clientURL(settings.Node),
		"initial-advertise-peer-urls": PeerURL(settings.Node),
		"initial-cluster":             seat.InitialCluster,
		"initial-cluster-state":       "existing",
		// etcd derives its own cluster ID from the token, and checks it between peers.
		"initial-cluster-token": token(cluster),
		"quota-backend-bytes":   strconv.FormatUint(quota, 10),
		// The leader compares the members' data after each compaction.
		"feature-gates": "CompactHashCheck=true",

		"trusted-ca-file": files.CA, "cert-file": files.Pair, "key-file": files.Pair, "client-cert-auth": "true",
		"peer-trusted-ca-file": files.CA, "peer-cert-file": files.Pair, "peer-key-file": files.Pair, "peer-client-cert-auth": "true",
		// A peer's certificate holds its name, and its address may have just changed.
		"peer-skip-client-san-verification": "true",
		"tls-min-version":                   "TLS1.3",

		// Package membership makes this check. etcd's own would refuse a learner
		// for five seconds after every promotion, and whenever any voter is down.
		"strict-reconfig-check": "false",
		"enable-grpc-gateway":   "false",
		// The apiserver asks for progress when it needs it. Every unasked round is a
		// message on each of its sixty connections, which an emulated node cannot spare.
		"watch-progress-notify-interval": "2m",
	}
	if seat.Founder {
		flags["initial-cluster-state"] = "new"
	}
	spec := resources.Spec{
		User:        resources.UserEtcd,
		Stamp:       files.Trusted,
		Ready:       healthURL + "/readyz",
		Live:        healthURL + "/livez",
		StopTimeout: 30 * time.Second,
	}
	if seat.Voted || seat.Restored {
		// Without its log a founder would found again, and any member could vote twice.
		spec.Needs = filepath.Join(seat.LogDir(), "*.wal")
	}
	return service.Adjust(resources.Etcd, spec, flags, settings.Spec.Etcd)
}
