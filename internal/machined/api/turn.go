package api

import (
	"context"
	"reflect"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const (
	// recoveryTimeout bounds how long a turn waits for the node, once any trial has ended.
	// A voter's key stays taken beyond that, for as long as its member is not healthy.
	recoveryTimeout = time.Minute
	turnPoll        = 100 * time.Millisecond
)

// turnFor takes a server's turn if asked to, and a voter's whenever next changes
// its links. The caller calls done once next is in force, or will not be.
func (m *Machine) turnFor(ctx context.Context, next *document.Config, asked bool) (done func(), err error) {
	current, configured := resources.Config.Get(m.Graph)
	if !configured || restores(current, next) {
		return func() {}, nil
	}
	was, will := current.Settings.Spec, next.Settings.Spec
	var release func()
	switch self, voter := current.Settings.Node, will.Roles.Has(config.RoleEtcd); {
	case voter && !reflect.DeepEqual(was.Links, will.Links):
		release, err = m.Cluster.Disruptions.StepAside(ctx, self, "a change of its links")
	case !asked || !will.Roles.Server():
		return func() {}, nil
	case voter && !reflect.DeepEqual(was.Etcd, will.Etcd):
		release, err = m.Cluster.Disruptions.StepAside(ctx, self, "a change of its flags")
	default:
		release, err = m.Cluster.Disruptions.Turn(ctx, self)
	}
	if err != nil {
		// This code has osctl try again. The server that changed last may be only moments from being back.
		return nil, status.Errorf(codes.Unavailable, "it is not its turn yet: %v", err)
	}
	return func() {
		go func() {
			defer release()
			m.awaitRest()
		}()
	}, nil
}

// awaitRest returns once no settings are on trial, and the node has acted on those
// that it keeps. Until then, a healthy member is not one that is back.
func (m *Machine) awaitRest() {
	for since := time.Now(); time.Since(since) < recoveryTimeout; time.Sleep(turnPoll) {
		if cfg, _ := resources.Config.Get(m.Graph); cfg.Fallback != nil || m.Graph.TearingDown() {
			since = time.Now()
		} else if m.Graph.Settled() && len(m.Graph.Waiting()) == 0 {
			return
		}
	}
}
