package bench

import (
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson-os/keelson/test/bench/figures"
	"github.com/keelson-os/keelson/test/harness"
)

var (
	rounds = flag.Int("rounds", 5, "how often each system is measured")
	idle   = flag.Duration("idle", 2*time.Minute, "how long the nodes idle before their memory is read")
)

// turn is one system's part in a round.
type turn struct {
	side figures.Side
	boot func(t *testing.T, controlPlanes int) (*site, system)
	note func(name string, value float64)
}

func TestBench(t *testing.T) {
	ours, root := keelsonRoot(copyRoot(t)), makeStockRoot(t)
	for _, part := range []struct {
		name    string
		measure func(*testing.T, turn)
	}{
		{"start", func(t *testing.T, turn turn) {
			if turn.side == figures.Baseline {
				turn.note(figures.Ready, timeFloor(t, root))
			} else {
				turn.note(figures.Ready, timeReady(t, turn))
			}
		}},
		{"ha", measureHA},
		{"node", measureNode},
	} {
		t.Run(part.name, func(t *testing.T) {
			samples := figures.Samples{}
			for round := range *rounds {
				for _, turn := range []turn{{side: figures.Keelson, boot: ours.boot}, {side: figures.Baseline, boot: root.boot}} {
					t.Run(fmt.Sprint(turn.side, round+1), func(t *testing.T) {
						turn.note = func(name string, value float64) {
							t.Logf("%s: %.3f", name, value)
							samples.Add(name, turn.side, value)
						}
						part.measure(t, turn)
					})
				}
			}
			table, err := figures.Write(filepath.Join(harness.Checkout(t), "_out"), samples)
			must(t, err)
			t.Log("\n" + table)
		})
	}
}

// found returns once the control planes are Ready.
func found(s *site, sys system, controlPlanes ...string) (finish func()) {
	kubeconfig, finish := sys.found(controlPlanes)
	s.connect(kubeconfig)
	s.awaitReady(controlPlanes...)
	return finish
}

func timeReady(t *testing.T, turn turn) float64 {
	s, sys := turn.boot(t, 1)
	start := time.Now()
	found(s, sys, "cp1")
	return time.Since(start).Seconds()
}

func measureHA(t *testing.T, turn turn) {
	s, sys := turn.boot(t, 3)
	start := time.Now()
	found(s, sys, "cp1", "cp2", "cp3")
	s.await("three voters", func() error {
		count, err := sys.voters()
		if err == nil && count != 3 {
			return fmt.Errorf("there are %d", count)
		}
		return err
	})
	turn.note(figures.HA, time.Since(start).Seconds())
}

// measureNode takes one cluster through its first pod, a worker, idleness and many pods.
func measureNode(t *testing.T, turn turn) {
	s, sys := turn.boot(t, 1)
	start := time.Now()
	finish := found(s, sys, "cp1")
	s.runFirstPod()
	turn.note(figures.FirstPod, time.Since(start).Seconds())
	finish()
	s.Must(s.client.CoreV1().Pods(metav1.NamespaceDefault).Delete(s.Deadline(), "first", metav1.DeleteOptions{}))

	// Pods that may run anywhere are on the control plane before there is a worker.
	s.awaitCalm(1)
	s.Osctl("cluster", "add", "w1")
	sys.join("w1")
	s.awaitReady("w1")
	s.awaitCalm(2)

	processes := func(node string) []harness.NodeProcess {
		return slices.DeleteFunc(s.Processes(node), func(p harness.NodeProcess) bool { return !sys.counts(p.Program) })
	}
	time.Sleep(*idle / 2)
	before, since := harness.CPUTime(processes("cp1")), time.Now()
	time.Sleep(*idle / 2)
	turn.note(figures.IdleCPU, (harness.CPUTime(processes("cp1"))-before).Seconds()/time.Since(since).Seconds())
	for _, node := range []struct{ name, figure string }{{"cp1", figures.ControlPlaneMemory}, {"w1", figures.WorkerMemory}} {
		memory, err := harness.MemoryOf(processes(node.name))
		s.Must(err)
		t.Logf("%s: %s", node.name, memory)
		turn.note(node.figure, memory.MiB())
	}

	// Of 50, the 99th percentile is the slowest.
	turn.note(figures.PodStart, slices.Max(s.timePods(50, "w1")))
}
