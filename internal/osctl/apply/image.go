package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/keelson-os/keelson/internal/artifact/oci"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	"github.com/keelson-os/keelson/internal/osctl/slot"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	upgradev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/upgrade/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

// errImaging stands in for the sight of a blank node until it runs the file's image.
var errImaging = errors.New("it is taking the cluster file's image")

// errNoSlots lets a node through for now. One that runs from a medium is back with slots, and still blank.
var errNoSlots = errors.New("it cannot change its image")

// imager brings one blank node to the file's image, so that it never joins with another.
type imager struct {
	source *slot.Source
	keys   []string
	link   *link
	step   func(string)
	// trial is set once the node was asked to reboot. An image is tried once in a run.
	trial *slot.Trial
	done  bool
}

func (r *run) newImager(n *node) *imager {
	return &imager{
		source: r.Image, keys: r.trust.ImageKeys, link: n.link, done: r.Image == nil,
		step: func(step string) { r.Progress.Step(n.name, step) },
	}
}

// filter takes the next step for a blank node, and hides that it is blank until
// none is left. It calls busy before a step that takes long.
func (m *imager) filter(ctx context.Context, s sight, busy func()) sight {
	if m.done || !s.blank || m.link.claimant == nil {
		return s
	}
	err := m.advance(ctx, busy)
	switch {
	case m.done, errors.Is(err, errNoSlots):
		return s
	case err == nil:
		return sight{err: errImaging}
	}
	m.link.close()
	if slot.Passing(err) || errors.Is(err, client.ErrClaimed) {
		return sight{err: errImaging}
	}
	return sight{err: finalError{fmt.Errorf("the node is blank, and cannot be brought to the cluster file's image: %w", err)}}
}

// wanted returns a nil slots for a node that cannot change its image, whose run must not depend on a registry.
func (m *imager) wanted(ctx context.Context) (*upgradev1.SlotsResponse, oci.Info, error) {
	slots, err := slot.Slots(ctx, m.link.claimant)
	if err != nil || slots.GetUnsupported() != "" {
		return nil, oci.Info{}, err
	}
	info, err := m.source.Info(ctx)
	return slots, info, err
}

func (m *imager) advance(ctx context.Context, busy func()) error {
	slots, info, err := m.wanted(ctx)
	if err != nil || slots == nil {
		return cmp.Or(err, errNoSlots)
	}
	query, cancel := context.WithTimeout(ctx, reach.QueryTimeout)
	defer cancel()
	status, err := m.link.claimant.Status(query, &machinev1.StatusRequest{})
	switch release := info.Statement.Release; {
	case err != nil:
		return err
	case slots.GetOnTrial():
		m.step("waiting for the trial of " + slots.GetRunning().GetVersion() + " to end")
		return nil
	case slots.GetRunning().GetRootHash() == release.RootHash:
		m.done = true
		return nil
	case m.trial != nil:
		_, err = m.trial.Judge(status)
		return err
	}
	busy()
	return m.install(ctx, slots, info, status.GetBootId())
}

func (m *imager) install(ctx context.Context, slots *upgradev1.SlotsResponse, info oci.Info, boot string) error {
	release := info.Statement.Release
	if slots.GetIdleState() != upgradev1.IdleState_IDLE_STATE_ACTIVATED || slots.GetIdle().GetRootHash() != release.RootHash {
		if err := m.stage(ctx, info); err != nil {
			return err
		}
	}
	m.step("rebooting into " + release.Version)
	err := slot.Activate(ctx, m.link.claimant, &upgradev1.ActivateRequest{RootHash: release.RootHash})
	if err == nil {
		m.trial = &slot.Trial{Release: release, LeftBoot: boot}
	}
	return err
}

func (m *imager) stage(ctx context.Context, info oci.Info) error {
	if err := slot.Check(ctx, m.link.claimant, info, m.keys); err != nil {
		return err
	}
	image, err := m.source.Open(ctx)
	if err != nil {
		return err
	}
	transfer := slot.Transfer{Image: image, Keys: m.keys, Step: m.step, Dial: func(ctx context.Context) (*client.Client, error) {
		return m.link.router.Claim(ctx, m.link.name, m.link.claims)
	}}
	return transfer.Run(ctx)
}

// rehearse returns the change that a run would make first, if any.
func (m *imager) rehearse(ctx context.Context) ([]string, error) {
	if m.done || m.link.claimant == nil {
		return nil, nil
	}
	slots, info, err := m.wanted(ctx)
	if err != nil || slots == nil || slots.GetRunning().GetRootHash() == info.Statement.Release.RootHash {
		return nil, err
	}
	change := fmt.Sprintf("image: %s -> %s", slots.GetRunning().GetVersion(), info.Statement.Release.Version)
	return []string{change}, slot.Check(ctx, m.link.claimant, info, m.keys)
}
