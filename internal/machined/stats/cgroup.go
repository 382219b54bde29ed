package stats

import (
	"os"
	"slices"
	"strings"
)

const cgroupRoot = "sys/fs/cgroup"

// cgroup says where the figures of a node in namespaces are.
type cgroup struct{ cpu, memory, read, written counter }

func (k Kernel) cgroup() cgroup {
	if k.exists(cgroupRoot, "cgroup.controllers") {
		return cgroup{
			cpu:     counter{"cpu.stat", []string{"usage_usec"}, 1000},
			memory:  counter{"memory.stat", []string{"anon", "shmem"}, 1},
			read:    counter{"io.stat", []string{"rbytes"}, 1},
			written: counter{"io.stat", []string{"wbytes"}, 1},
		}
	}
	const io = "blkio/blkio.throttle.io_service_bytes_recursive"
	return cgroup{
		cpu:     counter{"cpuacct/cpuacct.usage", nil, 1},
		memory:  counter{"memory/memory.stat", []string{"total_rss", "total_shmem"}, 1},
		read:    counter{io, []string{"Read"}, 1},
		written: counter{io, []string{"Write"}, 1},
	}
}

// counter is the sum of the numbers that follow any of the keys in a file, or the file's one number if it has no keys.
type counter struct {
	file string
	keys []string
	unit uint64
}

func (c counter) sum(k Kernel) (total uint64, err error) {
	data, err := os.ReadFile(k.path(cgroupRoot, c.file))
	words := strings.Fields(strings.ReplaceAll(string(data), "=", " "))
	for i, word := range words {
		if c.keys == nil || i > 0 && slices.Contains(c.keys, words[i-1]) {
			total += number(word) * c.unit
		}
	}
	return total, err
}
