package command_test

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/artifact"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	rolloutv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/rollout/v1"
	upgradev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/upgrade/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// leaseTime spans a few renewals.
const leaseTime = 3 * time.Second

// disk is a machine's slots. Without a running release, the machine cannot upgrade.
type disk struct {
	running, idle *upgradev1.Release
	state         upgradev1.IdleState
	onTrial       bool
	failure       *upgradev1.Failure
	data          []byte
	received      int
	// breakAt ends the first transfer that gets this far, and failing every trial.
	breakAt int
	failing bool

	cordoned, marked bool
	budget           string
	// slowDrain outlasts its caller, and lagging keeps the machine from being ready.
	slowDrain, lagging bool
}

func (d *disk) describe(s *machinev1.StatusResponse) {
	if d.running != nil {
		s.Version, s.RootHash, s.OnTrial, s.UpgradeFailure = d.running.Version, d.running.RootHash, d.onTrial, d.failure.GetReason()
	}
}

// rolloutState is the lab's etcd.
type rolloutState struct {
	keys       []string
	id, holder string
	renewed    time.Time
	record     *rolloutv1.Record
	leader     string
	// step sees each event, under the lab's lock.
	step func(event string)
	// killed drops what osctl says on its way out, as if it had had no time to.
	killed bool
}

func (l *lab) note(event string) {
	if l.journal = append(l.journal, event); l.rollout.step != nil {
		l.rollout.step(event)
	}
}

type upgrades struct {
	upgradev1.UnimplementedUpgradeServiceServer
	rolloutv1.UnimplementedRolloutServiceServer
	m *machine
}

func (m *machine) registerUpgrades() {
	upgradev1.RegisterUpgradeServiceServer(m.server, upgrades{m: m})
	rolloutv1.RegisterRolloutServiceServer(m.server, upgrades{m: m})
}

func (m *machine) has(role config.Role) bool {
	return m.member && m.config.Settings.Spec.Roles.Has(role)
}

func wire(r artifact.Release) *upgradev1.Release {
	return &upgradev1.Release{Version: r.Version, Architecture: r.Architecture, RootHash: r.RootHash, Kubernetes: r.Kubernetes, Etcd: r.Etcd}
}

func (u upgrades) Slots(context.Context, *upgradev1.SlotsRequest) (*upgradev1.SlotsResponse, error) {
	defer u.m.lock()()
	d := u.m.disk
	if d.running == nil {
		return &upgradev1.SlotsResponse{Unsupported: "it has no disk"}, nil
	}
	return &upgradev1.SlotsResponse{Running: d.running, Idle: d.idle, IdleState: d.state, OnTrial: d.onTrial, Failure: d.failure}, nil
}

func (u upgrades) Stage(stream upgradev1.UpgradeService_StageServer) error {
	request, err := stream.Recv()
	if err != nil {
		return err
	}
	s, err := artifact.Verify(request.GetOffer().GetStatement(), u.m.lab.rollout.keys)
	if err != nil {
		return status.Error(codes.FailedPrecondition, err.Error())
	}
	reply, d := &upgradev1.StageResponse{Done: true}, &u.m.disk
	if !request.GetOffer().GetDryRun() {
		u.m.lab.do(func() {
			if d.idle.GetRootHash() != s.Release.RootHash {
				d.idle, d.state, d.data = wire(s.Release), upgradev1.IdleState_IDLE_STATE_PARTIAL, nil
			}
			reply.Offset, reply.Done = uint64(len(d.data)), d.state != upgradev1.IdleState_IDLE_STATE_PARTIAL
		})
	}
	for err = stream.Send(reply); err == nil && !reply.Done; {
		if request, err = stream.Recv(); err == nil {
			reply, err = u.write(s, request.GetData())
		}
		if err == nil {
			err = stream.Send(reply)
		}
	}
	return err
}

func (u upgrades) write(s artifact.Statement, data []byte) (*upgradev1.StageResponse, error) {
	unlock, d := u.m.lock(), &u.m.disk
	defer u.m.answer(unlock, nil)
	if d.breakAt > 0 && len(d.data) >= d.breakAt {
		d.breakAt, u.m.dropAnswer = 0, true
		return nil, status.Error(codes.Unavailable, "cut")
	}
	d.data, d.received = append(d.data, data...), d.received+len(data)
	if int64(len(d.data)) < s.Root.Size+s.UKI.Size {
		return &upgradev1.StageResponse{Offset: uint64(len(d.data))}, nil
	}
	if sum := sha256.Sum256(d.data[:s.Root.Size]); hex.EncodeToString(sum[:]) != s.Root.SHA256 {
		return nil, status.Error(codes.DataLoss, "the root is damaged")
	}
	d.state = upgradev1.IdleState_IDLE_STATE_STAGED
	u.m.lab.note("stage")
	return &upgradev1.StageResponse{Done: true}, nil
}

func (u upgrades) Activate(_ context.Context, r *upgradev1.ActivateRequest) (*upgradev1.ActivateResponse, error) {
	m, d, after := u.m, &u.m.disk, (func())(nil)
	unlock := m.lock()
	defer func() { m.answer(unlock, after) }()
	switch {
	case d.onTrial || d.idle.GetRootHash() != r.GetRootHash() || d.state == upgradev1.IdleState_IDLE_STATE_PARTIAL:
		return nil, status.Error(codes.FailedPrecondition, "the idle slot does not hold that image")
	case r.GetDryRun() || d.state == upgradev1.IdleState_IDLE_STATE_ACTIVATED:
		return &upgradev1.ActivateResponse{}, nil
	case m.has(config.RoleEtcd) && len(m.lab.survey().Members) == 2 && !r.GetForce():
		return nil, status.Error(codes.FailedPrecondition, "etcd has two members")
	}
	for _, other := range m.lab.machines {
		if m.has(config.RoleEtcd) && other.has(config.RoleEtcd) && (other.disk.onTrial || other.disk.state == upgradev1.IdleState_IDLE_STATE_ACTIVATED) {
			m.lab.overlaps++
		}
	}
	d.state, after = upgradev1.IdleState_IDLE_STATE_ACTIVATED, m.beginTrial
	m.lab.note("activate " + m.name)
	return &upgradev1.ActivateResponse{}, nil
}

func (m *machine) beginTrial() {
	d := &m.disk
	d.running, d.idle, d.state, d.onTrial, m.boots = d.idle, d.running, upgradev1.IdleState_IDLE_STATE_PREVIOUS, true, m.boots+1
	m.lab.note("trial " + m.name)
	if !d.failing {
		time.AfterFunc(2*settling, func() { m.lab.do(func() { d.onTrial, d.failure = false, nil }) })
		return
	}
	time.AfterFunc(2*settling, func() {
		m.cycle(func() {
			d.running, d.idle, d.state, d.onTrial, m.boots = d.idle, d.running, upgradev1.IdleState_IDLE_STATE_FAILED, false, m.boots+1
			d.failure = &upgradev1.Failure{Release: d.idle, Reason: "the kernel panicked"}
		})
	})
}

func (l *lab) survey() *rolloutv1.SurveyResponse {
	s := &rolloutv1.SurveyResponse{Record: l.rollout.record, Joined: slices.Sorted(maps.Keys(l.joined))}
	if time.Since(l.rollout.renewed) < leaseTime {
		s.Holder = l.rollout.holder
	}
	for _, name := range s.Joined {
		m := l.machines[name]
		if m.has(config.RoleEtcd) {
			if l.rollout.leader == "" {
				l.rollout.leader = name
			}
			s.Members = append(s.Members, &rolloutv1.Member{Name: name, Healthy: m.server != nil, Leader: name == l.rollout.leader})
		}
		if m.has(config.RoleWorker) {
			s.Nodes = append(s.Nodes, &rolloutv1.KubernetesNode{Name: name, Marked: m.disk.marked, Obstacle: m.disk.budget})
		}
	}
	return s
}

func (u upgrades) Survey(context.Context, *rolloutv1.SurveyRequest) (*rolloutv1.SurveyResponse, error) {
	defer u.m.lock()()
	s := u.m.lab.survey()
	if !u.m.has(config.RoleControlPlane) {
		s.Nodes, s.KubernetesError = nil, "no control plane answers"
	}
	return s, nil
}

func (u upgrades) Hold(_ context.Context, r *rolloutv1.HoldRequest) (*rolloutv1.HoldResponse, error) {
	defer u.m.lock()()
	s := &u.m.lab.rollout
	if s.id != r.GetId() && time.Since(s.renewed) < leaseTime {
		return &rolloutv1.HoldResponse{Holder: s.holder, Renewal: s.renewed.UnixNano()}, nil
	}
	if s.id, s.holder, s.renewed = r.GetId(), r.GetHolder(), time.Now(); r.GetRecord() != nil {
		s.record = r.GetRecord()
	}
	return &rolloutv1.HoldResponse{Held: true}, nil
}

func (u upgrades) Release(_ context.Context, r *rolloutv1.ReleaseRequest) (*rolloutv1.ReleaseResponse, error) {
	defer u.m.lock()()
	if s := &u.m.lab.rollout; s.id == r.GetId() && !s.killed {
		s.renewed = time.Time{}
	}
	return &rolloutv1.ReleaseResponse{}, nil
}

func (u upgrades) Snapshot(context.Context, *rolloutv1.SnapshotRequest) (*rolloutv1.SnapshotResponse, error) {
	defer u.m.lock()()
	u.m.lab.note("snapshot")
	return &rolloutv1.SnapshotResponse{Path: "/var/etcd.db"}, nil
}

func (u upgrades) HandOver(_ context.Context, r *rolloutv1.HandOverRequest) (*rolloutv1.HandOverResponse, error) {
	defer u.m.lock()()
	for _, m := range u.m.lab.survey().Members {
		if m.Name != r.GetNode() {
			u.m.lab.rollout.leader = m.Name
		}
	}
	u.m.lab.note("hand over " + r.GetNode())
	return &rolloutv1.HandOverResponse{}, nil
}

func (u upgrades) Drain(ctx context.Context, r *rolloutv1.DrainRequest) (*rolloutv1.DrainResponse, error) {
	unlock := u.m.lock()
	d := &u.m.lab.machines[r.GetNode()].disk
	d.marked, d.cordoned = d.marked || !d.cordoned, true
	if d.slowDrain {
		unlock()
		<-ctx.Done()
		return nil, status.FromContextError(ctx.Err()).Err()
	}
	defer unlock()
	if d.budget != "" {
		return nil, status.Error(codes.FailedPrecondition, d.budget)
	}
	u.m.lab.note("drain " + r.GetNode())
	return &rolloutv1.DrainResponse{}, nil
}

func (u upgrades) Uncordon(_ context.Context, r *rolloutv1.UncordonRequest) (*rolloutv1.UncordonResponse, error) {
	defer u.m.lock()()
	if d := &u.m.lab.machines[r.GetNode()].disk; d.marked && !u.m.lab.rollout.killed {
		d.marked, d.cordoned = false, false
		u.m.lab.note("uncordon " + r.GetNode())
	}
	return &rolloutv1.UncordonResponse{}, nil
}
