package harness

import (
	"bytes"
	"context"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/internal/provision/supervisor"
)

// The steps of an upgrade that tests refer to.
const (
	StepCheck     = "check"
	StepWriteRoot = "write-root"
	StepStaged    = "staged"
	StepAddEntry  = "add-entry"
	StepReboot    = "reboot"
	StepTrial     = "trial"
	StepMarkGood  = "mark-good"
)

// UpgradeSteps are all the steps that a node announces on its console, in order.
var UpgradeSteps = []string{
	StepCheck, "remove-entry", StepWriteRoot, "write-uki", "read-back", StepStaged,
	StepAddEntry, StepReboot, StepTrial, StepMarkGood,
}

var stepLine = regexp.MustCompile(`upgrade: (` + strings.Join(UpgradeSteps, "|") + `)\s*$`)

// stepPoll is short, because some steps take only tens of milliseconds.
const stepPoll = 5 * time.Millisecond

// Step is a step that a node has begun.
type Step struct {
	Node, Name string
	At         time.Time
}

// Steps follows the steps on the consoles of some nodes.
type Steps struct {
	c *Cluster
	// Stop ends the following, which otherwise lasts as long as the test.
	Stop func()

	mu   sync.Mutex
	seen []Step
}

// FollowSteps takes note of the steps that the nodes begin from now on.
func (c *Cluster) FollowSteps(nodes ...string) *Steps {
	c.t.Helper()
	consoles := make([]*os.File, len(nodes))
	for i, node := range nodes {
		console, err := os.Open(provision.Dir(c.Dir).Console(node))
		c.Must(err)
		c.t.Cleanup(func() { _ = console.Close() })
		_, err = console.Seek(0, io.SeekEnd)
		c.Must(err)
		consoles[i] = console
	}
	s := &Steps{c: c}
	pending := make([]bytes.Buffer, len(nodes))
	s.Stop = c.repeat(stepPoll, func(context.Context, int) {
		for i, node := range nodes {
			if _, err := pending[i].ReadFrom(consoles[i]); err != nil {
				c.t.Errorf("read the console of %s: %v", node, err)
			}
			s.scan(node, &pending[i])
		}
	})
	return s
}

func (s *Steps) scan(node string, pending *bytes.Buffer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		end := bytes.IndexByte(pending.Bytes(), '\n')
		if end < 0 {
			return
		}
		if match := stepLine.FindSubmatch(pending.Next(end + 1)); match != nil {
			s.seen = append(s.seen, Step{Node: node, Name: string(match[1]), At: time.Now()})
		}
	}
}

// Seen returns the steps so far that have one of the names, oldest first.
func (s *Steps) Seen(names ...string) []Step {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.seen), func(step Step) bool { return !slices.Contains(names, step.Name) })
}

// TryAwait returns the first step with one of the names, as soon as there is
// one. It reports false if the command that should cause it succeeds without.
func (s *Steps) TryAwait(cause *Process, names ...string) (Step, bool) {
	s.c.t.Helper()
	for start := time.Now(); time.Since(start) < s.c.Patience && s.c.t.Context().Err() == nil; time.Sleep(stepPoll) {
		exited := cause.Exited()
		if seen := s.Seen(names...); len(seen) > 0 {
			return seen[0], true
		}
		if exited {
			cause.Wait()
			return Step{}, false
		}
	}
	s.c.t.Fatalf("gave up waiting for a step of %v, after %v", names, s.Seen(UpgradeSteps...))
	return Step{}, false
}

// Await is TryAwait for a step that has to come.
func (s *Steps) Await(cause *Process, name string) Step {
	s.c.t.Helper()
	step, ok := s.TryAwait(cause, name)
	if !ok {
		s.c.t.Fatalf("%s ended without the step %s, after %v", cause, name, s.Seen(UpgradeSteps...))
	}
	return step
}

// CutNow is Cut without the time that osctl takes to start, in which a step may pass.
func (c *Cluster) CutNow(node string) {
	c.t.Helper()
	_, err := supervisor.Call(c.t.Context(), provision.Dir(c.Dir), supervisor.Request{Op: supervisor.OpCut, Name: node})
	c.Must(err)
}
