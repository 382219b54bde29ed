package addon

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/keelson-os/keelson/internal/addon/handover"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

func on(config.Addons) bool  { return true }
func off(config.Addons) bool { return false }

// runWorker returns a function that lets time pass, and reads the report.
func runWorker(t *testing.T, addons ...Addon) func(time.Duration) handover.Report {
	file := filepath.Join(t.TempDir(), "report")
	var running sync.WaitGroup
	running.Go(func() { (&host{addons: addons, board: newBoard(file, "")}).run(t.Context()) })
	// The parts write the report once more as they end, which has to be before its folder goes.
	t.Cleanup(running.Wait)
	return func(d time.Duration) (report handover.Report) {
		time.Sleep(d)
		synctest.Wait()
		data, err := os.ReadFile(file)
		if err = errors.Join(err, json.Unmarshal(data, &report)); err != nil {
			t.Fatal(err)
		}
		return report
	}
}

func TestFailingPartIsReportedAndTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mended atomic.Bool
		after := runWorker(t,
			Addon{Name: "a", On: on, Node: Part{Run: func(ctx context.Context, _ *Env) error {
				if !mended.Load() {
					return errors.New("no luck")
				}
				<-ctx.Done()
				return nil
			}}},
			Addon{Name: "b", On: on, Node: Part{Run: func(ctx context.Context, env *Env) error {
				env.Notify("B runs.")
				<-ctx.Done()
				return nil
			}}})
		check := func(when string, got handover.Report, want ...string) {
			if !slices.Equal(got.Notices, want) || got.Idle {
				t.Errorf("%s the report is %+v; want the notices %q", when, got, want)
			}
		}
		check("after one failure", after(0), "B runs.")
		check("after many", after(time.Hour), "The add-on a does not work: no luck. See: osctl logs addons", "B runs.")
		mended.Store(true)
		check("once it works", after(2*lastPause), "B runs.")
	})
}

func TestIdleOnlyOnceRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mended atomic.Bool
		after := runWorker(t, Addon{Name: "a", On: off, Node: Part{
			Run: func(context.Context, *Env) error { panic("it is off") },
			Remove: func(context.Context, *Env) error {
				if !mended.Load() {
					return errors.New("busy")
				}
				return nil
			},
		}})
		if report := after(time.Minute); report.Idle || len(report.Notices) != 1 {
			t.Errorf("while the removal fails the report is %+v", report)
		}
		mended.Store(true)
		if report := after(time.Minute); !report.Idle || len(report.Notices) > 0 {
			t.Errorf("after the removal the report is %+v", report)
		}
	})
}

// candidate stands for election until resign is called. Its part takes a while to stop.
func candidate(t *testing.T, client kubernetes.Interface, node string, leaders *atomic.Int32) (leads *atomic.Bool, resign func()) {
	leads = new(atomic.Bool)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		(&host{admin: client, settings: handover.Settings{Node: node}}).term(ctx, func(ctx context.Context) {
			if leads.Store(true); leaders.Add(1) > 1 {
				t.Errorf("%s leads beside another", node)
			}
			<-ctx.Done()
			time.Sleep(5 * time.Second)
			leads.Store(false)
			leaders.Add(-1)
		})
	}()
	synctest.Wait()
	return leads, func() { cancel(); <-done }
}

func TestElection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, leaders := fake.NewSimpleClientset(), new(atomic.Int32)
		first, resign := candidate(t, client, "cp1", leaders)
		if !first.Load() {
			t.Error("the only candidate has to wait")
		}
		// A process that was killed has left its Lease behind.
		again, resignAgain := candidate(t, client, "cp1", new(atomic.Int32))
		if !again.Load() {
			t.Error("a node has to wait for its own Lease")
		}
		second, resignSecond := candidate(t, client, "cp2", leaders)
		defer resignSecond()
		time.Sleep(time.Minute)
		resign()
		resignAgain()
		time.Sleep(3 * leaseRetry)
		if !second.Load() {
			t.Error("the second was not elected soon after the first had resigned")
		}
	})
}
