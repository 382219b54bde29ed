package service

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/logs"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

// demo relies on relied, where a test runs that.
const demo, relied = "demo", "relied"

// TestMain makes the test binary stand in for layout.Kube: "demo MODE DIR".
func TestMain(m *testing.M) {
	if len(os.Args) < 4 || (os.Args[1] != demo && os.Args[1] != relied) {
		os.Exit(m.Run())
	}
	if err := serve(os.Args[2], os.Args[3]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func serve(mode, dir string) error {
	switch mode {
	case "bad-flag":
		return errors.New("Error: unknown flag: --bogus\nUsage:\n" + strings.Repeat("      --some-flag string   what it does\n", 900))
	case "aside":
		if err := speakAside(); err != nil {
			return err
		}
	case "stubborn":
		signal.Ignore(syscall.SIGTERM)
	case "parent":
		if err := exec.Command(os.Args[0], demo, "plain", filepath.Join(dir, "child")).Start(); err != nil {
			return err
		}
	}
	speak := make(chan os.Signal, 1)
	signal.Notify(speak, syscall.SIGUSR1)
	if err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, "pid"), []byte(strconv.Itoa(os.Getpid())), 0o644)); err != nil {
		return err
	}
	// Each process ends by itself once its test has removed the folder.
	for exists(dir) {
		select {
		case <-speak:
			fmt.Println("spoken")
			if err := os.WriteFile(filepath.Join(dir, "spoke"), nil, 0o644); err != nil {
				return err
			}
		case <-time.After(50 * time.Millisecond):
		}
	}
	return nil
}

// node is one run of machined over a folder that stands for /run.
type node struct {
	*testing.T
	*Supervisor
	graph *graph.Graph
	root  string
	do    func(func(*graph.Tx))
	crash func()
}

func boot(t *testing.T, root string) *node {
	program, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	n := &node{T: t, root: root, Supervisor: &Supervisor{
		program: program, dir: filepath.Join(root, "services"), logs: logs.NewStore(filepath.Join(root, "logs")),
		prepare: func() error { return nil }, confine: func(string, int) error { return nil },
		hungTime: 200 * time.Millisecond, units: map[string]*unit{}, reliesOn: map[string]string{demo: relied},
	}}
	var source graph.Controller
	source, n.do = graphtest.Source(resources.ServiceSpec)
	n.graph, n.crash = graphtest.Run(t, append(n.Controllers(), source)...)
	return n
}

func (n *node) path(name ...string) string {
	return filepath.Join(append([]string{n.root, "work"}, name...)...)
}

func (n *node) spec(mode string) resources.Spec {
	return resources.Spec{Args: []string{mode, n.path()}, Ready: "file:" + n.path("pid")}
}

func (n *node) set(spec resources.Spec) {
	n.do(func(tx *graph.Tx) { resources.ServiceSpec.SetID(tx, demo, spec) })
}

func (n *node) await(what string, holds func() bool) {
	n.Helper()
	graphtest.Await(n.T, n.graph, what, holds)
}

// healthy waits for a healthy process other than old that has set itself up.
func (n *node) healthy(old int) (status resources.Status) {
	n.Helper()
	n.await("a healthy service", func() bool {
		status, _ = resources.Service.GetID(n.graph, demo)
		return status.Healthy && status.PID != old && status.PID == readPID(n.path("pid"))
	})
	return status
}

func (n *node) kill(pid int, sig syscall.Signal) {
	n.Helper()
	if err := syscall.Kill(pid, sig); err != nil {
		n.Fatal(err)
	}
}

func readPID(path string) int {
	data, _ := os.ReadFile(path)
	pid, _ := strconv.Atoi(string(data))
	return pid
}

func TestRunsRestartsAndStops(t *testing.T) {
	n := boot(t, t.TempDir())
	spec := n.spec("plain")
	spec.Files = map[string]string{"config.yaml": "a: 1"}
	n.set(spec)
	first := n.healthy(0)
	if data, err := os.ReadFile(filepath.Join(n.dir, demo, "config.yaml")); string(data) != "a: 1" {
		t.Fatalf("file = %q, %v", data, err)
	}

	n.kill(first.PID, syscall.SIGKILL)
	second := n.healthy(first.PID)
	if second.Restarts != 1 || second.LastExit != "signal: killed" {
		t.Fatalf("after a kill: %+v", second)
	}

	if err := n.Restart(t.Context(), demo); err != nil {
		t.Fatal(err)
	}
	if now, _ := resources.Service.GetID(n.graph, demo); now.PID == second.PID {
		t.Fatal("Restart returned while the status showed the old process")
	}
	third := n.healthy(second.PID)

	n.set(n.spec("plain"))
	last := n.healthy(third.PID)
	if exists(filepath.Join(n.dir, demo, "config.yaml")) {
		t.Error("a file of the old spec is left")
	}

	n.set(resources.Spec{Off: true})
	n.await("the service to go", func() bool { return len(resources.Service.List(n.graph))+len(n.graph.Waiting()) == 0 })
	if _, alive := readStat(last.PID); alive || exists(recordPath(n.dir, demo)) {
		t.Error("the process or its record is left")
	}
	if err := n.Restart(t.Context(), demo); !errors.Is(err, ErrUnknown) {
		t.Errorf("Restart of a service that is off: %v", err)
	}
}

func TestAdoptsWithoutRestartOrLostOutput(t *testing.T) {
	old := boot(t, t.TempDir())
	old.set(old.spec("plain"))
	first := old.healthy(0)
	old.crash()
	old.kill(first.PID, syscall.SIGUSR1)
	old.await("output while nobody reads", func() bool { return exists(old.path("spoke")) })

	n := boot(t, old.root)
	if got := n.healthy(0); got.PID != first.PID || !got.Started.Equal(first.Started) {
		t.Fatalf("adopted %+v, want %+v", got, first)
	}
	n.await("the output", func() bool {
		var log strings.Builder
		return n.logs.Stream(t.Context(), demo, false, 0, &log) == nil && strings.Contains(log.String(), "spoken")
	})

	// No spec has come back yet, so this restart goes by the record.
	n.kill(first.PID, syscall.SIGKILL)
	second := n.healthy(first.PID)

	same := n.spec("plain")
	same.Env = []string{}
	n.set(same)
	n.await("the spec to be seen", n.graph.Settled)
	if got, _ := resources.Service.GetID(n.graph, demo); got.PID != second.PID || !got.Healthy {
		t.Fatalf("an equal spec changed the service: %+v", got)
	}
}

func TestAdoptsWhateverTheRecordSays(t *testing.T) {
	for name, c := range map[string]struct {
		edit    func(*record)
		adopted bool
	}{
		"PID not yet noted":   {func(r *record) { r.PID, r.Ticks = 0, 0 }, true},
		"PID is someone else": {func(r *record) { r.Ticks++ }, false},
	} {
		t.Run(name, func(t *testing.T) {
			old := boot(t, t.TempDir())
			old.set(old.spec("plain"))
			first := old.healthy(0)
			old.crash()
			rec, err := readRecord(recordPath(old.dir, demo))
			c.edit(&rec)
			if err = errors.Join(err, rec.write(recordPath(old.dir, demo))); err != nil {
				t.Fatal(err)
			}
			if got := boot(t, old.root).healthy(0); (got.PID == first.PID) != c.adopted {
				t.Fatalf("runs %d, and the old process is %d", got.PID, first.PID)
			}
		})
	}
}

func TestChildrenOutliveARestart(t *testing.T) {
	n := boot(t, t.TempDir())
	n.set(n.spec("parent"))
	parent := n.healthy(0)
	n.await("the child", func() bool { return readPID(n.path("child", "pid")) != 0 })
	child := readPID(n.path("child", "pid"))
	n.set(n.spec("plain"))
	n.healthy(parent.PID)
	n.kill(child, syscall.SIGUSR1)
	n.await("the child to answer", func() bool { return exists(n.path("child", "spoke")) })
}

func TestKillsWhatHangsAndIgnoresTerm(t *testing.T) {
	n := boot(t, t.TempDir())
	spec := n.spec("stubborn")
	spec.Live, spec.StopTimeout = "file:"+n.path("live"), 50*time.Millisecond
	n.set(spec)
	first := n.healthy(0)
	// The probe has to see the file once, so it comes and goes until that has happened.
	n.await("a restart", func() bool {
		if time.Now().UnixMilli()%600 < 100 {
			_ = os.WriteFile(n.path("live"), nil, 0o644)
		} else {
			_ = os.Remove(n.path("live"))
		}
		return readPID(n.path("pid")) != first.PID
	})
	if got := n.healthy(first.PID); got.LastExit != "signal: killed" {
		t.Fatalf("last exit = %q", got.LastExit)
	}
}

func TestSaysWhyAServiceKeepsExiting(t *testing.T) {
	n := boot(t, t.TempDir())
	expect := func(reason string, fault bool) {
		t.Helper()
		want := []graph.Wait{{Controller: "services", Reason: reason, Fault: fault}}
		n.await(reason, func() bool { return slices.Equal(n.graph.Waiting(), want) })
	}
	spec := n.spec("bad-flag")
	n.set(spec)
	expect("demo, which keeps exiting: unknown flag: --bogus", false)
	spec.Customized = true
	n.set(spec)
	expect("demo does not start with the configured settings: unknown flag: --bogus", true)
	mended := n.spec("plain")
	mended.Ready = "file:" + n.path("never")
	n.set(mended)
	expect("demo to become healthy", false)
	n.await("the process to set itself up", func() bool { return exists(n.path("pid")) })
}

func TestTheConfigIsNotBlamedWhileAnotherServiceIsDown(t *testing.T) {
	n := boot(t, t.TempDir())
	other := resources.Spec{Args: []string{"plain", n.path()}, Ready: "file:" + n.path("up")}
	n.do(func(tx *graph.Tx) { resources.ServiceSpec.SetID(tx, relied, other) })
	n.await("the other service to start", func() bool { return exists(n.path("pid")) })
	spec := n.spec("bad-flag")
	spec.Ready, spec.Customized = "file:"+n.path("never"), true
	n.set(spec)
	blamed := func() bool { return slices.ContainsFunc(n.graph.Waiting(), func(w graph.Wait) bool { return w.Fault }) }
	n.await("enough exits", func() bool {
		status, _ := resources.Service.GetID(n.graph, demo)
		return status.Exits > faultExits
	})
	if blamed() {
		t.Fatalf("the node waits for %+v", n.graph.Waiting())
	}
	if err := os.WriteFile(n.path("up"), nil, 0o644); err != nil {
		t.Fatal(err)
	}
	n.await("the blame", blamed)
}
