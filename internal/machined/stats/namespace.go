package stats

import (
	"os"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	statsv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/stats/v1"
)

const cgroupRoot = "sys/fs/cgroup"

// cgroup says where the CPU time and the memory of a node in namespaces are.
func (k Kernel) cgroup() (cpu, memory counter) {
	if k.exists(cgroupRoot, "cgroup.controllers") {
		return counter{"cpu.stat", []string{"usage_usec"}, 1000}, counter{"memory.stat", []string{"anon", "shmem"}, 1}
	}
	return counter{"cpuacct/cpuacct.usage", nil, 1}, counter{"memory/memory.stat", []string{"total_rss", "total_shmem"}, 1}
}

// counter is the sum of the numbers that follow any of the keys in a file, or the file's one number if it has no keys.
type counter struct {
	file string
	keys []string
	unit uint64
}

func (c counter) sum(k Kernel) (total uint64, err error) {
	data, err := os.ReadFile(k.path(cgroupRoot, c.file))
	words := strings.Fields(string(data))
	for i, word := range words {
		if c.keys == nil || i > 0 && slices.Contains(c.keys, words[i-1]) {
			total += number(word) * c.unit
		}
	}
	return total, err
}

// processIO adds up the node's processes, as a cgroup of version 1 counts only the
// disks that it throttles. What a process did passes to the parent that reaps it.
func processIO(proc procfs.FS, s *statsv1.SampleResponse) error {
	all, err := proc.AllProcs()
	for _, p := range all {
		// Any but init may just have exited.
		done, failure := p.IO()
		if p.PID == 1 {
			err = failure
		}
		s.DiskReadBytes += done.ReadBytes
		s.DiskWrittenBytes += done.WriteBytes
	}
	return err
}
