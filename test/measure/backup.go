package main

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/test/harness"
)

const (
	smallDatabase = 100_000_000
	largeDatabase = 1_000_000_000
	valueSize     = 100_000
	memoryPoll    = 10 * time.Millisecond
)

// cost is what one command took. Memory is the peak of the resident set, in MiB.
type cost struct {
	what            string
	took            time.Duration
	machined, osctl float64
}

// measureBackup compares the backup and restore of a small database with those of a large one.
func measureBackup(t *trial) {
	store := harness.StartS3(t)
	small, large := backupCosts(t, store, smallDatabase), backupCosts(t, store, largeDatabase)
	for i, s := range small {
		l := large[i]
		report(s.what, "%.1fs, then %.1fs: %.1f times", s.took.Seconds(), l.took.Seconds(), l.took.Seconds()/s.took.Seconds())
		report("  machined at its peak", "%.0f MiB, then %.0f MiB: %+.0f MiB", s.machined, l.machined, l.machined-s.machined)
		report("  osctl at its peak", "%.0f MiB, then %.0f MiB: %+.0f MiB", s.osctl, l.osctl, l.osctl-s.osctl)
	}
}

// backupCosts uses one node in namespaces with only etcd, and wipes it before each restore.
func backupCosts(t *trial, store *harness.S3, size int64) (costs []cost) {
	t.sub(func(t *trial) {
		c := harness.Create(t, harness.Options{Etcd: 1, Blank: true})
		c.Patience = 20 * time.Minute
		prefix, file := strconv.FormatInt(size, 10), c.TempPath("measured.backup")
		store.BackUp(c, prefix)
		c.Apply()
		fill(c, size)
		c.EtcdPut("etcd1", "/last", "written")
		costs = append(costs, costOf(c, "backup to a file", "backup", "create", "--to", file), costOf(c, "backup to S3", "backup", "create"))
		info, err := os.Stat(file)
		c.Must(err)
		report("a database, and its backup", "%.0f MB, %.0f MB", float64(c.EtcdStatus("etcd1").DbSize)/1e6, float64(info.Size())/1e6)

		for _, from := range []struct{ what, location string }{{"a file", file}, {"S3", store.URL(prefix)}} {
			c.Osctl("cluster", "wipe", "etcd1", "--yes")
			costs = append(costs, costOf(c, "restore from "+from.what, c.RestoreArgs(from.location)...))
			c.CheckEtcdHas("/last", "written", "etcd1")
		}
	})
	return costs
}

// fill writes random values, which compression cannot make light of.
func fill(c *harness.Cluster, size int64) {
	client, value := c.EtcdClient("etcd1"), make([]byte, valueSize)
	for i := range size / valueSize {
		rand.Read(value)
		_, err := client.Put(c.Deadline(), fmt.Sprint("/fill/", i), string(value))
		c.Must(err)
	}
}

func costOf(c *harness.Cluster, what string, args ...string) cost {
	machined := machinedPID(c)
	// This has the kernel count the peak anew.
	c.Must(os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", machined), []byte("5"), 0))
	start, command := time.Now(), c.Start(args...)
	// The peak that wait4 reports would include that of this process, from before the exec.
	var osctl int
	for ; !command.Exited(); time.Sleep(memoryPoll) {
		osctl = max(osctl, harness.ProcessStatus(command.PID(), "VmHWM"))
	}
	took := time.Since(start)
	command.Wait()
	peak := harness.ProcessStatus(machined, "VmHWM")
	if peak == 0 || osctl == 0 {
		c.Must(fmt.Errorf("%s: machined has restarted, or osctl ended unseen", command))
	}
	return cost{what: what, took: took, machined: float64(peak) / 1024, osctl: float64(osctl) / 1024}
}

// machinedPID finds the only node's machined on the host: a child of init, which is the supervisor's.
func machinedPID(c *harness.Cluster) int {
	supervisor := c.SupervisorPID()
	commandLines, _ := filepath.Glob("/proc/[0-9]*/cmdline") // The pattern is well formed.
	for _, path := range commandLines {
		line, _ := os.ReadFile(path) // The process may have ended.
		pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
		if strings.HasPrefix(string(line), layout.Machined) && harness.ProcessStatus(harness.ProcessStatus(pid, "PPid"), "PPid") == supervisor {
			return pid
		}
	}
	c.Must(fmt.Errorf("no machined runs below the supervisor, process %d", supervisor))
	return 0
}
