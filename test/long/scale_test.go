package long

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
	"github.com/keelson-os/keelson/test/scale"
)

var scaleServers = []string{"cp1", "cp2", "cp3"}

// load is what a cluster with some workers costs. CPU and memory are those of machined, added up over the control planes.
type load struct{ joinSeconds, cores, mib float64 }

func TestScale(t *testing.T) {
	const few, many = 20, 200
	program := filepath.Join(t.TempDir(), "workers")
	if err := os.WriteFile(program, harness.Program(t, "test/scale/workers"), 0o700); err != nil {
		t.Fatal(err)
	}
	loads := map[int]load{}
	for _, count := range []int{few, many} {
		t.Run(fmt.Sprint(count), func(t *testing.T) { loads[count] = runFleet(t, program, count) })
	}
	if len(loads) < 2 {
		return
	}
	small, large := loads[few], loads[many]
	for what, ratio := range map[string]float64{"the time to join": large.joinSeconds / small.joinSeconds, "CPU": large.cores / small.cores, "memory": large.mib / small.mib} {
		if t.Logf("%s grows %.1f times", what, ratio); ratio > many/few {
			t.Errorf("%s is not in step with %d times the workers", what, many/few)
		}
	}
}

// fleet is three real control planes, and simulated workers.
type fleet struct {
	*harness.Cluster
	t   *testing.T
	dir string
}

func runFleet(t *testing.T, program string, count int) (l load) {
	c := fleet{harness.Create(t, harness.Options{ControlPlanes: len(scaleServers)}), t, t.TempDir()}
	c.writeBundles(count)
	coresAlone, mibAlone := c.usage()

	workers := exec.CommandContext(t.Context(), program, c.dir, c.Status("cp1").Version)
	workers.Stderr = os.Stderr
	start := time.Now()
	c.Must(c.OnGateway(workers.Start))
	t.Cleanup(func() { _ = workers.Wait() }) // It is killed as the test ends.
	before := c.await(scaleServers)
	l.joinSeconds = time.Since(start).Seconds()
	l.cores, l.mib = c.usage()
	t.Logf("%d workers: joined in %.1f s, to %v; machined takes %.3f cores and %.0f MiB, and took %.3f and %.0f alone",
		count, l.joinSeconds, before, l.cores, l.mib, coresAlone, mibAlone)
	c.checkFailover(count)
	return l
}

func (c fleet) writeBundles(count int) {
	name := func(i int) string { return fmt.Sprint("sim", i) }
	original := harness.ReadFile(c.t, c.File())
	c.Edit(func(file *config.Cluster) {
		for i := range count {
			file.Nodes[name(i)] = config.Node{Roles: config.Roles{config.RoleWorker}}
		}
	})
	c.t.Setenv("OSCTL_HOME", c.Home)
	c.t.Setenv("OSCTL_IDENTITY", "")
	p, err := project.Open(c.File())
	c.Must(err)
	for i := range count {
		bundle, err := p.Bundle(name(i))
		c.Must(err)
		c.Must(os.WriteFile(filepath.Join(c.dir, name(i)+".bundle"), bundle, 0o600))
	}
	// They have no machine API for osctl to ask.
	c.Must(os.WriteFile(c.File(), original, 0o600))
}

// usage lets machined settle, and then watches it.
func (c fleet) usage() (cores, mib float64) {
	machined := func() (all []harness.NodeProcess) {
		for _, node := range scaleServers {
			all = append(all, slices.DeleteFunc(c.Processes(node), func(p harness.NodeProcess) bool { return p.Program != "machined" })...)
		}
		return all
	}
	time.Sleep(10 * time.Second)
	before, since := harness.CPUTime(machined()), time.Now()
	time.Sleep(20 * time.Second)
	after := machined()
	cores = (harness.CPUTime(after) - before).Seconds() / time.Since(since).Seconds()
	memory, err := harness.MemoryOf(after)
	c.Must(err)
	memory.Files = 0
	return cores, memory.MiB()
}

// await waits until every worker has a tunnel to each live server and a watch on one, and returns how many watch on each.
func (c fleet) await(live []string) (watches map[string]int) {
	c.Eventually(fmt.Sprint("the workers to use ", live), func() error {
		data, err := os.ReadFile(filepath.Join(c.dir, "workers.json"))
		if err != nil {
			return err
		}
		var workers []scale.Worker
		c.Must(json.Unmarshal(data, &workers))
		watches = map[string]int{}
		for _, w := range workers {
			if w.Waiting != "" || w.Tunnels < len(live) || w.APIServers != len(live) || !slices.Contains(live, w.Watching) {
				return fmt.Errorf("one is %+v", w)
			}
			watches[w.Watching]++
		}
		return nil
	})
	return watches
}

// checkFailover takes etcd's leader, which is the worst to lose.
func (c fleet) checkFailover(count int) {
	members := c.Members("cp1")
	live := slices.DeleteFunc(slices.Clone(scaleServers), func(node string) bool { return members[node].Leader })
	victim := slices.DeleteFunc(slices.Clone(scaleServers), func(node string) bool { return !members[node].Leader })[0]
	services := []map[string]int{c.PIDs(live[0]), c.PIDs(live[1])}
	writer := c.StartWriter("failover")
	writer.WaitProgress()

	start := time.Now()
	c.Cut(victim)
	watches := c.await(live)
	took := time.Since(start)
	writer.WaitProgress()
	c.t.Logf("%d workers: moved in %.1f s, to %v; writes paused for %.1f s", count, took.Seconds(), watches, writer.Verify().Seconds())
	for i, node := range live {
		// Chance alone leaves a half, give or take.
		if most := count*3/5 + 6; watches[node] > most {
			c.t.Errorf("%s has %d of the watches; want at most %d", node, watches[node], most)
		}
		if now := c.PIDs(node); !maps.Equal(now, services[i]) {
			c.t.Errorf("the services of %s were %v and now are %v", node, services[i], now)
		}
	}
	c.PowerOn(victim)
	start = time.Now()
	c.await(scaleServers)
	c.t.Logf("%d workers: all have a tunnel to %s again %.1f s after its power is back", count, victim, time.Since(start).Seconds())
}
