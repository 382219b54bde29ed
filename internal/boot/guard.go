package boot

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/bootentry"
	"github.com/keelson-os/keelson/internal/layout"
)

const (
	// searchLimit is how long a trial may look for its disk, which holds its real limit.
	searchLimit = 2 * time.Minute
	// usualTrial stands in for a limit that cannot be read.
	usualTrial = 10 * time.Minute
	// A boot that was given up leaves machined stopGrace to stop the node, and
	// init rebootGrace to do the rest.
	stopGrace   = 45 * time.Second
	rebootGrace = 3 * time.Minute

	// countVariable is set by systemd-boot when it has counted a try.
	countVariable = "LoaderBootCountPath-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"
)

// guard ends a boot that has failed, if there is another image to fall back to.
// It needs nothing of the root, of machined or of init's main loop.
type guard struct {
	console *consoles
	signals signals
	starve  chan struct{}

	// found is nil until the root's partition is.
	found atomic.Pointer[slot]
	// handedOver is set once layout.TrialFile says whether the trial goes on.
	handedOver atomic.Bool
	// paths is held while /dev and /proc are used, and while they move to the root.
	paths sync.Mutex

	mu      sync.Mutex
	givenUp bool
	reboot  sync.Once
}

// slot is what the machine has booted.
type slot struct {
	partition
	rootHash string
	// onTrial and hasFallback are as they were at the start.
	onTrial, hasFallback bool
}

func newGuard(console *consoles, sig signals) *guard {
	g := &guard{console: console, signals: sig, starve: make(chan struct{})}
	time.AfterFunc(searchLimit, func() {
		if g.found.Load() == nil && mayBeCounted() {
			g.fallBack(fmt.Sprintf("it has not found its root within %s", searchLimit))
		}
	})
	return g
}

// mayBeCounted asks the loader whether this boot is a try, for when the disk cannot say.
func mayBeCounted() bool {
	const dir = "/efivars"
	if _, err := os.Stat("/sys/firmware/efi"); err != nil {
		return false
	}
	if mountAll([]mount{{fstype: "efivarfs", target: dir, flags: inert}}) != nil {
		return true
	}
	_, err := os.Stat(dir + "/" + countVariable)
	_ = unix.Unmount(dir, unix.MNT_DETACH) // It is left behind with the initramfs anyway.
	return !errors.Is(err, fs.ErrNotExist)
}

// begin starts the trial's clock, if the boot is a trial.
func (g *guard) begin(root Root, part partition) {
	s := &slot{partition: part, rootHash: fmt.Sprintf("%x", root.Hash)}
	// A medium has no entries to count, and nothing to fall back to.
	if part.disk == "" {
		g.found.Store(s)
		return
	}
	limit := usualTrial
	err := bootentry.With(part.disk, false, func(files bootentry.Files) error {
		entries, err := bootentry.Read(files)
		image := bootentry.ImageOf(s.rootHash)
		s.onTrial, s.hasFallback = entries.OnTrial(image), entries.HasFallback(image)
		if own, _ := entries.Of(image); own.Timeout > 0 {
			limit = own.Timeout
		}
		return err
	})
	if err != nil {
		say(g.console, "cannot read the boot entries: %v", err)
		s.onTrial = mayBeCounted()
		s.hasFallback = s.onTrial
	}
	g.found.Store(s)
	if s.onTrial && s.hasFallback {
		say(g.console, "this image is on trial, and has %s to become healthy", limit)
		time.AfterFunc(limit, func() { g.failTrial(overdue(limit, layout.TrialWaitsFile, time.Now())) })
	}
}

// handOver tells machined what has booted.
func (g *guard) handOver() error {
	s := g.found.Load()
	err := os.WriteFile(layout.BootSlotFile, []byte(s.label+" "+s.rootHash), 0o644)
	if err == nil && s.onTrial {
		err = os.WriteFile(layout.TrialFile, nil, 0o644)
	}
	g.handedOver.Store(err == nil)
	return err
}

func (g *guard) onTrial() bool {
	s := g.found.Load()
	if s == nil || !s.onTrial || !s.hasFallback {
		return false
	}
	_, err := os.Stat(layout.TrialFile)
	return err == nil || !g.handedOver.Load()
}

// failTrial falls back, unless the image is good.
func (g *guard) failTrial(reason string) {
	if g.onTrial() && g.giveUp(reason, false) {
		g.fallBack(reason)
	}
}

// failAltered falls back even from an image that was good.
func (g *guard) failAltered(block string) {
	reason := fmt.Sprintf("its root has been altered or damaged (%s on %s)", block, g.found.Load().label)
	if g.giveUp(reason, true) {
		g.fallBack(reason)
	}
}

// goingDown leaves word of a trial that someone has cut short.
func (g *guard) goingDown() {
	if g.onTrial() {
		g.giveUp("it was shut down or rebooted before it had passed its trial", false)
	}
}

// giveUp reports whether the next boot will take the other image. The first reason stands.
func (g *guard) giveUp(reason string, evenIfGood bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	s := g.found.Load()
	if g.givenUp || s.disk == "" {
		return false
	}
	var done, clean atomic.Bool
	within(diskLimit, func() {
		g.paths.Lock()
		defer g.paths.Unlock()
		report := bootentry.Report{Reason: reason, Logs: lastWords(g.console, reason, layout.MemoryLogDir)}
		err := bootentry.With(s.disk, true, func(files bootentry.Files) error {
			fallBack, err := bootentry.GiveUp(files, bootentry.ImageOf(s.rootHash), report, evenIfGood)
			done.Store(fallBack)
			return err
		})
		if clean.Store(err == nil); err != nil {
			say(g.console, "cannot record the failure: %v", err)
		}
	})
	// A trial has spent its try, and so falls back even if nothing can be written.
	g.givenUp = done.Load() || !clean.Load() && g.onTrial()
	return g.givenUp
}

// fallBack reboots, each time with less care if the last way has not worked.
func (g *guard) fallBack(reason string) {
	say(g.console, "going back to the other image, as this one has failed: %s", reason)
	g.reboot.Do(func() {
		requestPower(g.signals.power, syscall.SIGINT)
		time.AfterFunc(stopGrace, func() { close(g.signals.hurry) })
		time.AfterFunc(rebootGrace, func() {
			close(g.starve)
			say(g.console, "the kernel refused: %v", unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART))
		})
	})
}
