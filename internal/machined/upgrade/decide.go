package upgrade

import (
	"errors"
	"fmt"

	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/bootentry"
	upgradev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/upgrade/v1"
)

const (
	mib = 1 << 20
	// spare is kept free on the EFI partition for init's report.
	spare  = 4 * mib
	noWord = "it stopped without a word before it had passed its trial, as after a kernel panic, a hang or a power cut"
)

// view is the disk at one moment. Its methods make the decisions, and do no I/O.
type view struct {
	running artifact.Release
	// slot is the one that runs.
	slot    string
	record  record
	entries bootentry.Entries
	// free is the EFI partition's free space.
	free int64
}

func (v *view) image() string  { return bootentry.ImageOf(v.running.RootHash) }
func (v *view) idle() *content { return v.record.slot(otherSlot(v.slot)) }

func (v *view) idleState() upgradev1.IdleState {
	idle := v.idle()
	entry, _ := v.entries.Of(bootentry.ImageOf(idle.Release.RootHash))
	switch {
	case idle.Release.RootHash == v.running.RootHash:
		// The record is from before someone wrote the slots by other means.
	case entry.State == bootentry.Good:
		return upgradev1.IdleState_IDLE_STATE_PREVIOUS
	case entry.State == bootentry.Pending:
		return upgradev1.IdleState_IDLE_STATE_ACTIVATED
	case entry.State == bootentry.Spent:
		return upgradev1.IdleState_IDLE_STATE_FAILED
	case entry.State == bootentry.Staged && idle.Verified:
		return upgradev1.IdleState_IDLE_STATE_STAGED
	case idle.Written > 0:
		return upgradev1.IdleState_IDLE_STATE_PARTIAL
	}
	return upgradev1.IdleState_IDLE_STATE_UNSPECIFIED
}

// mayChange refuses while the idle slot is what the node would fall back to.
func (v *view) mayChange() error {
	own, _ := v.entries.Of(v.image())
	switch {
	case v.entries.OnTrial(v.image()):
		return fmt.Errorf("%s is still on trial; wait until it has passed or the node has gone back, which osctl status shows", v.running.Version)
	case own.State != bootentry.Good:
		return errors.New("the running image has no boot entry on the EFI partition; write the image to the disk again")
	}
	return nil
}

// mayFollow returns whether the step to next cannot be undone. A node that has
// joined nothing holds no data that a version could be wrong for, and may take any
// step. It will hold some later, so a long one leaves it no way back either.
func (v *view) mayFollow(next artifact.Release, joined bool) (oneWay bool, err error) {
	words, err := artifact.Skew(v.running, next)
	if err != nil && !joined {
		return true, nil
	}
	return words != "", err
}

func (v *view) checkOffer(s artifact.Statement, slotSize int64, joined bool) error {
	if err := v.mayChange(); err != nil {
		return err
	}
	room := v.free - spare
	for _, e := range v.entries {
		if e.Image != v.image() {
			room += e.File.Size
		}
	}
	switch next := s.Release; {
	case next.Architecture != v.running.Architecture:
		return fmt.Errorf("the image is for %s, and the node's architecture is %s; use the image for that", next.Architecture, v.running.Architecture)
	case bootentry.ImageOf(next.RootHash) == v.image():
		return fmt.Errorf("the node already runs this build of %s", v.running.Version)
	case total(s) > slotSize:
		return fmt.Errorf("the image is too large: it has %d MiB, and the slot %d; take something out of it", (total(s)+mib-1)/mib, slotSize/mib)
	case s.UKI.Size > room:
		return fmt.Errorf("the image is too large: its UKI has %d MiB, and the EFI partition room for %d; take something out of its initramfs", (s.UKI.Size+mib-1)/mib, max(room, 0)/mib)
	}
	_, err := v.mayFollow(s.Release, joined)
	return err
}

func (v *view) checkActivation(rootHash string, joined bool) (oneWay bool, err error) {
	if err := v.mayChange(); err != nil {
		return false, err
	}
	idle := v.idle().Release
	switch state := v.idleState(); {
	case state == upgradev1.IdleState_IDLE_STATE_UNSPECIFIED:
		return false, errors.New("the idle slot holds no image; install one with: osctl upgrade --image")
	case state == upgradev1.IdleState_IDLE_STATE_PARTIAL:
		return false, fmt.Errorf("the idle slot holds only part of %s; finish it with: osctl upgrade --image", idle.Version)
	case idle.RootHash != rootHash:
		return false, fmt.Errorf("the idle slot holds another image than expected, a build of %s; run the command again", idle.Version)
	}
	return v.mayFollow(idle, joined)
}

// unnoted returns the entry of an image that has failed, if the record does not know yet.
func (v *view) unnoted() (bootentry.Entry, bool) {
	for _, e := range v.entries {
		if e, _ := v.entries.Of(e.Image); e.Image != v.image() && e.State == bootentry.Spent && e.Serial != v.record.Failure.Serial {
			return e, true
		}
	}
	return bootentry.Entry{}, false
}

// failureOf prefers init's word.
func (v *view) failureOf(e bootentry.Entry, report bootentry.Report) failure {
	f := failure{Serial: e.Serial, Release: artifact.Release{Version: "an unknown version"}, Reason: noWord}
	if idle := v.idle().Release; bootentry.ImageOf(idle.RootHash) == e.Image {
		f.Release = idle
	}
	if report.Serial == e.Serial {
		f.Reason = report.Reason
	}
	return f
}

// passed reports whether the record still awaits a trial that the running image has passed.
func (v *view) passed() bool {
	own, _ := v.entries.Of(v.image())
	return own.State == bootentry.Good && own.Serial == v.record.Trial.Serial
}

// standard returns how healthy the running image has to get. With no record of
// how the node was, it is the strictest: going back is the smaller harm.
func (v *view) standard() Health {
	if own, _ := v.entries.Of(v.image()); own.Serial == v.record.Trial.Serial {
		return v.record.Trial.Before
	}
	return strictest
}
