package upgrade

import (
	"errors"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/bootentry"
)

var (
	one, two, three = newImage("v1.0.0", "v1.37.0"), newImage("v2.0.0", "v1.37.1"), newImage("v0.3.0", "v1.37.0")
	nextMinor       = newImage("v4.0.0", "v1.38.0")
	images          = []testImage{one, two, three, nextMinor}
)

// send does what Stage does once the signature is checked.
func (s *slots) send(image testImage, from *source) error {
	v, err := s.settle()
	if err == nil {
		err = v.checkOffer(image.Statement, testSlotSize, true)
	}
	if err != nil {
		return err
	}
	return s.stage(v, image.Statement, from)
}

func (s *slots) offer(image testImage) error {
	if err := s.send(image, &source{data: image.data()}); err != nil {
		return err
	}
	v, err := s.settle()
	if err != nil {
		return err
	}
	oneWay, err := v.checkActivation(image.Release.RootHash, true)
	if err != nil {
		return err
	}
	return s.activate(v, trial{OneWay: oneWay}, time.Minute)
}

func (s *slots) pass() error { return errors.Join(s.markGood(), need(s.settle())) }

// giveUp does what init does.
func (s *slots) giveUp(evenIfGood bool) (fallBack bool, err error) {
	err = s.disk.entries(true, func(files bootentry.Files) (err error) {
		fallBack, err = bootentry.GiveUp(files, bootentry.ImageOf(s.running.RootHash), bootentry.Report{Reason: "init's word"}, evenIfGood)
		return err
	})
	return fallBack, err
}

// world is a machine and what runs on it.
type world struct {
	t interface {
		Fatal(...any)
		Fatalf(string, ...any)
	}
	*machine
	node *slots
}

func (w *world) reboot() {
	var err error
	w.node, err = w.boot(images...)
	must(w.t, err)
}

func (w *world) view() *view {
	v, err := w.node.look()
	must(w.t, err)
	return v
}

func (w *world) onTrial() bool { return w.view().entries.OnTrial(w.view().image()) }

func (w *world) upgrade(to testImage) {
	must(w.t, w.node.offer(to))
	if w.reboot(); w.node.running != to.Release || !w.onTrial() {
		w.t.Fatalf("%s runs after %s was activated, with %+v", w.node.running.Version, to.Release.Version, w.view().entries)
	}
	must(w.t, need(w.node.settle()))
	must(w.t, w.node.pass())
}

// finish is the command run again, with the power on.
func (w *world) finish(to testImage) {
	w.fuse, w.off = 0, false
	if w.onTrial() {
		must(w.t, w.node.pass())
	}
	if w.node.running != to.Release {
		w.upgrade(to)
	}
	for range 2 {
		if w.reboot(); w.node.running != to.Release || w.onTrial() {
			w.t.Fatalf("%s runs after %s has passed, with %+v", w.node.running.Version, to.Release.Version, w.view().entries)
		}
	}
}

func newWorld(t *testing.T, history ...testImage) *world {
	w := &world{t: t, machine: newMachine(one)}
	w.reboot()
	for _, image := range history {
		w.upgrade(image)
	}
	return w
}

func TestPowerCutInEveryOperation(t *testing.T) {
	for name, c := range map[string]struct {
		history []testImage
		to      testImage
	}{
		"first upgrade":     {nil, two},
		"over the previous": {[]testImage{two}, three},
		"rollback":          {[]testImage{two}, one},
		"one way":           {[]testImage{two}, nextMinor},
	} {
		t.Run(name, func(t *testing.T) {
			const ways = 5
			cuts := 0
			for lasted := false; !lasted; cuts++ {
				w := newWorld(t, c.history...)
				from := w.node.running
				w.fuse, w.tear = 1+cuts/ways, cuts%ways
				lasted = w.run(func() { w.upgrade(c.to) })
				if w.reboot(); w.node.running != from && w.node.running != c.to.Release {
					t.Fatalf("cut %d: %s runs", cuts, w.node.running.Version)
				}
				w.finish(c.to)
			}
			if cuts < 5*ways {
				t.Errorf("only %d cuts were tried", cuts)
			}
		})
	}
}

// act does one thing that can happen to a node, whatever state it is in.
func (w *world) act(t *rapid.T) {
	switch rapid.IntRange(0, 4).Draw(t, "event") {
	case 0, 1:
		to := images[rapid.IntRange(0, 2).Draw(t, "image")]
		refused := w.onTrial() || to.Release == w.node.running
		if err := w.node.offer(to); (err != nil) != refused {
			t.Fatalf("offering %s: %v", to.Release.Version, err)
		}
		if !refused {
			w.reboot()
		}
	case 2:
		must(t, w.node.pass())
	case 3:
		failed := w.node.running
		fallBack, err := w.node.giveUp(rapid.Bool().Draw(t, "altered"))
		must(t, err)
		if !fallBack {
			return
		}
		if w.reboot(); w.node.running == failed {
			t.Fatalf("%s was given up, and runs again", failed.Version)
		}
		must(t, need(w.node.settle()))
		if f := w.record.Failure; f.Release != failed || f.Reason != "init's word" {
			t.Fatalf("%s was given up, and the record has %+v", failed.Version, f)
		}
	case 4:
		w.reboot()
	}
}

func TestAnyHistoryWithPowerCuts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := &world{t: t, machine: newMachine(one)}
		w.reboot()
		for range rapid.IntRange(1, 30).Draw(t, "events") {
			w.fuse, w.tear = rapid.IntRange(0, 30).Draw(t, "fuse"), rapid.IntRange(0, 19).Draw(t, "tear")
			if !w.run(func() { w.act(t) }) {
				w.reboot()
			}
		}
		// Left alone, the node comes to rest on a good image after at most one try.
		w.reboot()
		w.reboot()
		rest := w.node.running
		if w.reboot(); w.node.running != rest || w.onTrial() {
			t.Fatalf("the node has not come to rest: %+v", w.view().entries)
		}
		w.finish(images[rapid.IntRange(0, 3).Draw(t, "last image")])
	})
}

func TestTransferGoesOnAfterAPowerCut(t *testing.T) {
	w := newWorld(t)
	w.fuse = 9
	if w.run(func() { must(t, w.node.offer(two)) }) {
		t.Fatal("the power lasted")
	}
	w.reboot()
	w.off = false
	from := &source{data: two.data()}
	must(t, w.node.send(two, from))
	if want := len(two.data()) - 2*blockSize; from.sent != want {
		t.Errorf("%d bytes were sent, want %d", from.sent, want)
	}
}

func TestSilentFailureIsNotedAndNeedsNoSecondTransfer(t *testing.T) {
	w := newWorld(t)
	must(t, w.node.offer(two))
	w.reboot()
	w.reboot()
	from := &source{data: two.data()}
	must(t, w.node.send(two, from))
	if f := w.record.Failure; w.node.running != one.Release || f.Release != two.Release || !strings.Contains(f.Reason, "without a word") || from.sent > 0 {
		t.Errorf("%s runs, %d bytes were sent, and the failure is %+v", w.node.running.Version, from.sent, f)
	}
	if w.finish(two); w.record.Failure != (failure{}) {
		t.Errorf("the failure outlasts a trial that passed: %+v", w.record.Failure)
	}
}

func TestDamagedPreviousImageIsSentAgain(t *testing.T) {
	w := newWorld(t, two, three)
	w.roots[otherSlot(w.node.slot)][7]++
	w.finish(two)
}

func TestTrialThatWasGivenUpCannotPass(t *testing.T) {
	w := newWorld(t)
	must(t, w.node.offer(two))
	w.reboot()
	must(t, need(w.node.giveUp(false)))
	if err := w.node.markGood(); !errors.Is(err, bootentry.ErrGivenUp) {
		t.Errorf("got %v", err)
	}
}

func TestOneWayStepKeepsTheOldEntryUntilItHasPassed(t *testing.T) {
	w := newWorld(t)
	must(t, w.node.offer(nextMinor))
	w.reboot()
	must(t, need(w.node.settle()))
	if v := w.view(); !v.entries.HasFallback(v.image()) {
		t.Error("the trial has nothing to fall back to")
	}
	must(t, w.node.pass())
	if fallBack, err := w.node.giveUp(true); fallBack || err != nil || len(w.esp) != 1 {
		t.Errorf("fall back: %v, %v, with %+v", fallBack, err, w.view().entries)
	}
	wantError(t, w.node.offer(one), "cannot go back")
}
