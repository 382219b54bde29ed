package upgrade

import (
	"context"
	"errors"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/resources"
	upgradev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/upgrade/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// passingWait is how long a wait must last for the node to count as not ready. It
// spans the restart of a service, and an apiserver that a drain has kept busy.
const passingWait = 30 * time.Second

func refusal(err error) error {
	// Only a bare status passes: one that was wrapped is a cause, and not the answer.
	if _, bare := err.(interface{ GRPCStatus() *status.Status }); err == nil || bare { //nolint:errorlint // See above.
		return err
	}
	return status.Error(codes.FailedPrecondition, err.Error())
}

func releaseOf(r artifact.Release) *upgradev1.Release {
	return &upgradev1.Release{Version: r.Version, Architecture: r.Architecture, RootHash: r.RootHash, Kubernetes: r.Kubernetes, Etcd: r.Etcd}
}

// usable keeps the record from being read or written where META is not.
func (n *Node) usable() error {
	if n.unsupported != nil {
		return n.unsupported
	}
	if n.rebooting.Load() || exists(n.files.power) {
		return status.Error(codes.Unavailable, "the node is going down; ask again when it is back")
	}
	if _, err := resources.Volume.NeedID(n.graph, layout.PartitionMeta); err != nil {
		return status.Errorf(codes.Unavailable, "the node is %v", err)
	}
	return nil
}

// joined reports false for a node that can hold no data of Kubernetes or etcd.
func (n *Node) joined() bool {
	_, configured := resources.Config.Get(n.graph)
	refused, _ := resources.Refused.Get(n.graph)
	return configured && refused.NeedsVersion == ""
}

// Slots implements upgradev1.UpgradeServiceServer.
func (n *Node) Slots(context.Context, *upgradev1.SlotsRequest) (*upgradev1.SlotsResponse, error) {
	reply := &upgradev1.SlotsResponse{Running: releaseOf(n.slots.running), OnTrial: exists(n.files.trial)}
	if n.unsupported != nil {
		reply.Unsupported = n.unsupported.Error()
		return reply, nil
	}
	if err := n.usable(); err != nil {
		return nil, refusal(err)
	}
	v, err := n.slots.look()
	if err != nil {
		return nil, refusal(err)
	}
	if reply.IdleState = v.idleState(); reply.IdleState != upgradev1.IdleState_IDLE_STATE_UNSPECIFIED {
		reply.Idle = releaseOf(v.idle().Release)
	}
	// The answer must not depend on whether the record has caught up with the entries.
	f := v.record.Failure
	if entry, failed := v.unnoted(); failed {
		report, err := n.slots.report()
		if err != nil {
			return nil, refusal(err)
		}
		f = v.failureOf(entry, report)
	} else if v.passed() {
		f = failure{}
	}
	if f.Serial != 0 {
		reply.Failure = &upgradev1.Failure{Release: releaseOf(f.Release), Reason: f.Reason}
	}
	return reply, nil
}

// begin returns the disk as it is. Unless dryRun is set, it stays so until release is called.
func (n *Node) begin(ctx context.Context, purpose string, dryRun bool) (_ context.Context, _ *view, release func(), err error) {
	if err := n.usable(); err != nil {
		return nil, nil, nil, err
	}
	if dryRun {
		v, err := n.slots.look()
		return ctx, v, func() {}, err
	}
	if ctx, release, err = n.turn.take(ctx, purpose); err != nil {
		return nil, nil, nil, err
	}
	var v *view
	// Whoever had the turn may have activated an image.
	if err = n.usable(); err == nil {
		v, err = n.settle()
	}
	if err != nil {
		release()
	}
	return ctx, v, release, err
}

// Stage implements upgradev1.UpgradeServiceServer.
func (n *Node) Stage(stream upgradev1.UpgradeService_StageServer) error {
	if n.unsupported != nil {
		return refusal(n.unsupported)
	}
	first, err := stream.Recv()
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	offer := first.GetOffer()
	if offer == nil || len(first.GetData()) > 0 {
		return status.Error(codes.InvalidArgument, "the first request must hold the offer, and no data")
	}
	if !offer.GetDryRun() {
		n.slots.step("check")
	}
	keys := offer.GetImageKeys()
	if cfg, configured := resources.Config.Get(n.graph); configured {
		keys = cfg.Trust.ImageKeys
	}
	image, err := artifact.Verify(offer.GetStatement(), slices.Concat(n.keys, keys))
	if err != nil {
		return refusal(err)
	}
	if err := n.stage(stream, image, offer.GetDryRun()); err != nil {
		return refusal(err)
	}
	done := &upgradev1.StageResponse{Done: true}
	if !offer.GetDryRun() {
		done.Offset = uint64(total(image))
	}
	return stream.Send(done)
}

func (n *Node) stage(stream upgradev1.UpgradeService_StageServer, image artifact.Statement, dryRun bool) error {
	ctx, v, release, err := n.begin(stream.Context(), "stage "+image.Root.SHA256+image.UKI.SHA256, dryRun)
	if err != nil {
		return err
	}
	defer release()
	size, err := n.slots.disk.size(otherSlot(n.slots.slot))
	if err == nil {
		err = v.checkOffer(image, size, n.joined())
	}
	if err != nil || dryRun {
		return err
	}
	defer debug.FreeOSMemory()
	return n.slots.stage(v, image, &transfer{ctx: ctx, stream: stream})
}

// Activate implements upgradev1.UpgradeServiceServer.
func (n *Node) Activate(ctx context.Context, request *upgradev1.ActivateRequest) (*upgradev1.ActivateResponse, error) {
	ctx, v, release, err := n.begin(ctx, "activate "+request.GetRootHash(), request.GetDryRun())
	if err != nil {
		return nil, refusal(err)
	}
	defer release()
	oneWay, err := v.checkActivation(request.GetRootHash(), n.joined())
	if err == nil && !request.GetDryRun() {
		err = n.activate(ctx, v, trial{Before: n.steadyHealth(ctx), OneWay: oneWay}, request.GetForce())
	}
	return &upgradev1.ActivateResponse{}, refusal(err)
}

// steadyHealth keeps a passing wait from lowering the bar for the new image.
func (n *Node) steadyHealth(ctx context.Context) Health {
	health := healthOf(n.graph)
	for start := time.Now(); n.joined() && !health.Ready && time.Since(start) < passingWait && pause(ctx, healthPoll); {
		health = healthOf(n.graph)
	}
	return health
}

// activate keeps etcd's turn unless it fails. The next boot gives it back.
func (n *Node) activate(ctx context.Context, v *view, next trial, force bool) error {
	done, err := n.power.TakeTurn(ctx, force)
	if err != nil {
		return err
	}
	timeout := config.DefaultTrialTimeout
	if cfg, configured := resources.Config.Get(n.graph); configured {
		timeout = cfg.Settings.Spec.Upgrade.Trial()
	}
	if err = ctx.Err(); err == nil {
		// Logs that cannot be removed are no reason to keep the node from an image that may mend it.
		_ = os.RemoveAll(n.files.trialLogs)
		err = n.slots.activate(v, next, timeout)
	}
	if err == nil {
		n.slots.step("reboot")
		err = n.power.Reboot()
	}
	if err != nil {
		done()
		return err
	}
	n.rebooting.Store(true)
	return nil
}
