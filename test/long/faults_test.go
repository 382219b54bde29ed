package long

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/faults"
	"github.com/keelson-os/keelson/test/harness"
)

var firstSeed = flag.Uint64("first-seed", 1, "the first of the ten seeds of TestFaults")

func TestFaults(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+10; seed++ {
		t.Run(fmt.Sprintf("seed=%d", seed), func(t *testing.T) { runSeed(t, seed) })
	}
}

// ordeal is a cluster under faults, and its clients.
type ordeal struct {
	*harness.Cluster
	t       *testing.T
	traffic *faults.Traffic
	// changes makes each new flag differ from the last.
	changes int
}

func runSeed(t *testing.T, seed uint64) {
	evidence := filepath.Join(harness.Checkout(t), "_out", "faults", fmt.Sprint("seed-", seed))
	o := newOrdeal(t, seed, harness.Options{ControlPlanes: faults.ControlPlanes, Workers: faults.Workers})
	o.Must(errors.Join(os.RemoveAll(evidence), os.MkdirAll(evidence, 0o755)))
	defer o.keepIfFailed(seed, evidence)

	plan := faults.Plan(seed)
	for _, round := range plan {
		t.Logf("round: %v", round)
		var undo []func()
		for _, fault := range round {
			if fault.Kind.Passes() {
				undo = append(undo, o.strike(fault))
			} else {
				o.change(fault)
			}
			time.Sleep(fault.Hold)
		}
		for _, step := range undo {
			step()
		}
		o.awaitHealth()
	}
	history := o.traffic.Finish()
	t.Logf("seed %d: %d faults; %d writes were acknowledged, %d refused and %d not answered; %d reads, %d events", seed, len(slices.Concat(plan...)),
		history.Count(faults.Written), history.Count(faults.Conflict), history.Count(faults.Unknown), history.Count(faults.Read), len(history.Events))
	o.Must(history.Check(evidence))
}

func newOrdeal(t *testing.T, seed uint64, options harness.Options) *ordeal {
	o := &ordeal{Cluster: harness.Create(t, options), t: t}
	o.traffic = faults.StartTraffic(o.Cluster, seed, o.servers())
	t.Cleanup(o.traffic.Stop)
	return o
}

func (o *ordeal) servers() []string { return o.NodesWhere(config.Roles.Server) }

func (o *ordeal) keepIfFailed(seed uint64, dir string) {
	if !o.t.Failed() {
		o.Must(os.RemoveAll(dir))
		return
	}
	o.t.Logf("seed %d failed. Its history and support archive are in %s. To run it again: make test-long RUN='TestFaults/seed=%[1]d$' SEED=%[1]d", seed, dir)
	history, err := json.Marshal(o.traffic.History())
	o.Must(errors.Join(err, os.WriteFile(filepath.Join(dir, "history.json"), history, 0o644)))
	if _, err := o.TryOsctl("support", "--to", filepath.Join(dir, "support.tar.gz"), "--timeout", "2m"); err != nil {
		o.t.Logf("the archive is not whole: %v", err)
	}
}

func (o *ordeal) strike(f faults.Fault) (undo func()) {
	switch f.Kind {
	case faults.Cut:
		o.Cut(f.Node)
		return func() { o.PowerOn(f.Node) }
	case faults.Partition:
		o.Osctl("cluster", "partition", f.Node)
		return func() { o.Osctl("cluster", "heal") }
	case faults.Freeze:
		o.signal(f.Node, "", syscall.SIGSTOP)
		return func() { o.signal(f.Node, "", syscall.SIGCONT) }
	}
	o.signal(f.Node, f.Service, syscall.SIGKILL)
	return func() {}
}

// signal reaches one program of a node, or all.
func (o *ordeal) signal(node, program string, signal syscall.Signal) {
	reached := 0
	for _, p := range o.Processes(node) {
		if (program == "" || p.Program == program) && syscall.Kill(p.PID, signal) == nil {
			reached++
		}
	}
	if reached == 0 {
		o.t.Fatalf("%s runs no process %q", node, program)
	}
}

func (o *ordeal) change(f faults.Fault) {
	switch f.Kind {
	case faults.Wipe:
		o.Osctl("cluster", "wipe", f.Node, "--yes")
		o.Apply("-n", f.Node)
	case faults.Add:
		roles := "worker"
		if faults.IsServer(f.Node) {
			roles = "etcd,control-plane,worker"
		}
		o.Osctl("cluster", "add", f.Node, "--roles", roles)
		o.Apply()
	case faults.Remove:
		o.Osctl("remove", f.Node, "--yes")
		o.Cut(f.Node)
	case faults.RemoveDead:
		o.Cut(f.Node)
		o.Osctl("remove", f.Node, "--yes")
	default:
		o.changes++
		o.EditNode(f.Node, func(n *config.Node) { setFlag(n, f.Service, o.changes) })
		o.Apply("-n", f.Node)
	}
	o.traffic.Use(o.servers())
}

func setFlag(n *config.Node, service string, value int) {
	switch service {
	case "etcd":
		n.Etcd.Args = map[string]string{"snapshot-count": fmt.Sprint(10000 + value)}
	case "apiserver":
		n.APIServer.Args = map[string]string{"event-ttl": fmt.Sprintf("%dm", 60+value)}
	default:
		n.Kubelet.Args = map[string]string{"max-pods": fmt.Sprint(100 + value)}
	}
}

// awaitHealth gives no help.
func (o *ordeal) awaitHealth() {
	servers := o.servers()
	for _, server := range servers {
		api := o.APIAt(server)
		o.Eventually("the apiserver of "+server, func() error { return api.Get(o.Context(), "/readyz", nil) })
	}
	o.WaitVoters(servers...)
	o.WaitReady()
	for _, node := range o.NodesWhere(config.Roles.Kubelet) {
		o.WaitNode(node, "to be Ready", harness.NodeReady)
	}
	o.awaitWrites()
}

func (o *ordeal) awaitWrites() {
	goal := o.traffic.History().Count(faults.Written) + 10
	o.Eventually("writes to be acknowledged", func() error {
		if count := o.traffic.History().Count(faults.Written); count < goal {
			return fmt.Errorf("%d are missing", goal-count)
		}
		return nil
	})
}

// A restore really does lose the writes since its backup, and the check has to say so.
func TestTheFaultCheckSeesALostWrite(t *testing.T) {
	o := newOrdeal(t, 1, harness.Options{ControlPlanes: 1})
	o.awaitWrites()
	backup := o.Backup("early")
	o.awaitWrites()
	o.Osctl(o.RestoreArgs(backup)...)
	o.awaitHealth()
	err := o.traffic.Finish().Check(t.TempDir())
	if err == nil {
		t.Fatal("the check passes")
	}
	o.Must(errors.Join(harness.Match("was acknowledged at .*, and is lost", err.Error()), harness.Match("Porcupine finds the history illegal", err.Error())))
}
