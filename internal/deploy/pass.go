package deploy

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelson-os/keelson/internal/deploy/handover"
	"github.com/keelson-os/keelson/internal/deploy/object"
)

const (
	// A failure that may pass is tried again until nothing has been starting for grace, or for patience in all.
	grace, patience = 15 * time.Second, 5 * time.Minute
	longestPause    = 5 * time.Second
	// The ledger, and a line of osctl status, have only so much room.
	longestFailure, mostFailures = 600, 20
)

// pass is one attempt to make the cluster match the declarations.
type pass struct {
	*deployer
	*cluster
	// untried counts the tasks that have yet to end their first try.
	untried atomic.Int32

	mu       sync.Mutex
	pending  map[string]bool
	failures map[string]error
	// done has what this pass has applied, or found to need nothing. removed has what it has taken off the ledger.
	done, removed map[object.Ref]bool
	// uninstalled has the charts that have never been installed.
	uninstalled map[string]bool
	kept        []object.Ref
}

// task is one manifest or chart. Its try leaves out what an earlier one did.
type task struct {
	name string
	try  func(context.Context) error
}

// pass does nothing unless one is due.
func (d *deployer) pass(ctx context.Context) error {
	c, err := connect(ctx, d.config)
	if err != nil {
		return err
	}
	p := &pass{
		deployer: d, cluster: c, pending: map[string]bool{}, failures: map[string]error{},
		done: map[object.Ref]bool{}, removed: map[object.Ref]bool{}, uninstalled: map[string]bool{},
	}
	s, err := p.write(ctx, p.enter)
	if err != nil || !s.due(time.Now(), d.job.OnTrial) {
		return err
	}
	slog.Info("applying", "revision", s.Revision, "manifests", len(d.job.Deploy.Manifests), "charts", len(d.job.Deploy.Charts))
	for _, ref := range s.Made {
		p.done[ref] = true
	}
	stale := slices.DeleteFunc(s.Managed, func(ref object.Ref) bool { _, declared := d.once[ref]; return declared })
	held := d.job.OnTrial && len(stale) > 0
	if held {
		stale = nil
	}
	p.lay(ctx)
	if err := p.work(ctx, stale); err != nil {
		return err
	}
	_, err = p.write(ctx, func(s *state) {
		outcome := p.outcome()
		outcome.Tried, outcome.Held = true, held
		p.record(s)
		s.conclude(time.Now(), outcome)
		s.By = d.job.Node
	})
	return err
}

// write changes the ledger, unless it has moved on to other declarations.
func (p *pass) write(ctx context.Context, change func(*state)) (state, error) {
	return p.ledger.update(ctx, func(s *state) error {
		if !s.admits(p.claim) {
			return errSuperseded
		}
		change(s)
		return nil
	})
}

// enter lists what is about to be applied, so that it can be removed even if the pass is cut short.
func (p *pass) enter(s *state) {
	s.Managed = slices.DeleteFunc(s.Managed, func(ref object.Ref) bool { return p.once[ref] })
	s.Made = slices.DeleteFunc(s.Made, func(ref object.Ref) bool { return !p.once[ref] })
	for ref, once := range p.once {
		if !once {
			s.Managed = append(s.Managed, ref)
		}
	}
	s.Managed = sorted(s.Managed)
}

// record notes what has been created once, and what has been removed.
func (p *pass) record(s *state) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for ref := range p.done {
		if p.once[ref] {
			s.Made = append(s.Made, ref)
		}
	}
	s.Made, s.Managed = sorted(s.Made), slices.DeleteFunc(s.Managed, func(ref object.Ref) bool { return p.removed[ref] })
}

func (p *pass) tasks() (tasks []task) {
	for name := range p.job.Deploy.Manifests {
		tasks = append(tasks, task{"manifest " + name, func(ctx context.Context) error { return p.applyManifest(ctx, name) }})
	}
	for name := range p.job.Deploy.Charts {
		tasks = append(tasks, task{"chart " + name, func(ctx context.Context) error { return p.applyChart(ctx, name) }})
	}
	return tasks
}

// work runs all tasks side by side, so that none holds up another. Removal follows
// their first tries, by when an object that has moved has its new owner.
func (p *pass) work(ctx context.Context, stale []object.Ref) error {
	var first, all sync.WaitGroup
	tasks := p.tasks()
	p.untried.Store(int32(len(tasks)))
	for _, t := range tasks {
		p.locked(func() { p.pending[t.name] = true })
		first.Add(1)
		all.Go(func() { p.pursue(ctx, t, sync.OnceFunc(func() { p.untried.Add(-1); first.Done() })) })
	}
	p.show(ctx)
	first.Wait()
	// Nothing is removed on the word of declarations that are no longer the newest.
	_, err := p.write(ctx, p.record)
	if err == nil && len(stale) > 0 {
		p.pursue(ctx, task{removal, func(ctx context.Context) error { return p.prune(ctx, stale) }}, func() {})
	}
	if all.Wait(); err != nil || len(p.removed) == 0 {
		return err
	}
	// What has gone may have held a port or an address that its successor was refused.
	for _, t := range tasks {
		if p.failed(t.name) {
			all.Go(func() { p.note(t.name, t.try(ctx), false) })
		}
	}
	all.Wait()
	return nil
}

// pursue tries until t succeeds, or more tries are of no use for now.
func (p *pass) pursue(ctx context.Context, t task, tried func()) {
	began := time.Now()
	for lively, pause := began, poll/2; ; pause = min(2*pause, longestPause) {
		err := t.try(ctx)
		tried()
		again := err != nil && passing(err)
		if again && (p.untried.Load() > 0 || p.starting(ctx)) {
			lively = time.Now()
		}
		again = again && time.Since(lively) < grace && time.Since(began) < patience
		p.note(t.name, err, again)
		if p.show(ctx); !again || !sleep(ctx, pause) {
			return
		}
		p.mapper.Reset()
	}
}

func (p *pass) locked(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do()
}

func (p *pass) failed(name string) (failed bool) {
	p.locked(func() { failed = p.failures[name] != nil })
	return failed
}

func (p *pass) isDone(ref object.Ref) (done bool) {
	p.locked(func() { done = p.done[ref] })
	return done
}

func (p *pass) note(name string, err error, pending bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil && fmt.Sprint(p.failures[name]) != err.Error() {
		slog.Warn("failed", "task", name, "error", p.redact(err.Error()))
	}
	p.failures[name], p.pending[name] = err, pending
}

// show tells of the first pass as it goes. During a later one, the last outcome stands.
func (p *pass) show(ctx context.Context) {
	// The pass's last write reports a failure of this one.
	_, _ = p.write(ctx, func(s *state) {
		if p.record(s); !s.Tried {
			s.Outcome = p.outcome()
		}
	})
}

func (p *pass) outcome() (o handover.Outcome) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(p.pending)) {
		if p.pending[name] {
			o.Pending = append(o.Pending, name)
		}
		if err := p.failures[name]; err != nil && len(o.Failures) < mostFailures {
			words := strings.Join(strings.Fields(p.redact(err.Error())), " ")
			o.Failures = append(o.Failures, fmt.Sprintf("The %s has failed: %s.", name, strings.TrimRight(fmt.Sprintf("%.*s", longestFailure, words), ".")))
		}
	}
	if p.kept = sorted(p.kept); len(p.kept) > 0 {
		o.Kept = []string{fmt.Sprintf("No longer declared, but kept, as data could be lost: %s. Delete with kubectl what is not needed.", object.Some(p.kept))}
	}
	return o
}

// firstOf makes one error of several, for a line of text. It may pass if any of them may.
func firstOf(errs []error) error {
	if len(errs) == 0 {
		return nil
	}
	// What will not pass by itself is what a person has to hear of.
	first := errs[max(slices.IndexFunc(errs, func(err error) bool { return !passing(err) }), 0)]
	if len(errs) == 1 {
		return first
	}
	return worded{fmt.Sprintf("%d objects, among them %v", len(errs), first), errs[max(slices.IndexFunc(errs, passing), 0)]}
}

// worded is an error in words for people. Only the cause says whether it may pass.
type worded struct {
	text  string
	cause error
}

func (w worded) Error() string { return w.text }
