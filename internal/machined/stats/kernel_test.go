package stats

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"google.golang.org/protobuf/proto"

	statsv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/stats/v1"
)

func readFrom(t *testing.T, hardware bool, more map[string]string) *statsv1.SampleResponse {
	t.Helper()
	own, err := os.ReadFile("/proc/self/stat")
	if err != nil {
		t.Fatal(err)
	}
	link := func(name, in, out string) string {
		return name + ": " + in + " 0 0 0 0 0 0 0 " + out + " 0 0 0 0 0 0 0\n"
	}
	files := fstest.MapFS{}
	for _, set := range []map[string]string{{
		"proc/1/stat":  string(own),
		"proc/stat":    "cpu  100 20 30 9000 700 4 5 41 60 0\n",
		"proc/meminfo": "MemTotal: 2048 kB\nMemFree: 10 kB\nMemAvailable: 1536 kB\n",
		"proc/net/dev": "header\nheader\n" + link("lo", "9000", "9000") + link("eth0", "100", "10") + link("eth1", "200", "20") + link("bond0", "300", "30"),
	}, more} {
		for name, content := range set {
			files[name] = &fstest.MapFile{Data: []byte(content)}
		}
	}
	root := filepath.Join(t.TempDir(), "root")
	if err := os.CopyFS(root, files); err != nil {
		t.Fatal(err)
	}
	s := new(statsv1.SampleResponse)
	Kernel{Root: root, Hardware: hardware}.read(s)
	// The test's own process stands in for init.
	if up := time.Duration(s.GetUptimeNanoseconds()); up <= 0 || up > 10*time.Minute || s.GetCpus() == 0 {
		t.Errorf("up for %s, with %d CPUs", up, s.GetCpus())
	}
	s.UptimeNanoseconds, s.Cpus = 0, 0
	return s
}

func TestAMachineCountsEachByteOnce(t *testing.T) {
	const stat = "1 0 8 0 1 0 16 0 0 0 0"
	got := readFrom(t, true, map[string]string{
		"sys/class/net/eth0/device": "", "sys/class/net/eth1/device": "", "sys/class/net/bond0/mtu": "",
		"sys/block/vda/stat": stat, "sys/block/vda/device": "", "sys/block/nvme0n1/stat": stat, "sys/block/nvme0n1/device": "", "sys/block/dm-0/stat": stat,
	})
	want := &statsv1.SampleResponse{
		CpuNanoseconds: 2e9, MemoryUsedBytes: 512 << 10, MemoryTotalBytes: 2 << 20,
		DiskReadBytes: 8 << 10, DiskWrittenBytes: 16 << 10, NetworkReceivedBytes: 300, NetworkSentBytes: 30,
	}
	if !proto.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestANodeInNamespacesCountsOnlyItself(t *testing.T) {
	want := &statsv1.SampleResponse{
		CpuNanoseconds: 7000, MemoryUsedBytes: 110, MemoryTotalBytes: 2 << 20, DiskReadBytes: 3, DiskWrittenBytes: 30, NetworkReceivedBytes: 100, NetworkSentBytes: 10,
	}
	for version, files := range []map[string]string{{
		cgroupRoot + "/cpuacct/cpuacct.usage": "7000\n",
		cgroupRoot + "/memory/memory.stat":    "rss 1\ntotal_cache 500\ntotal_rss 100\ntotal_rss_huge 9\ntotal_shmem 10\n",
	}, {
		cgroupRoot + "/cgroup.controllers": "cpu io memory\n",
		cgroupRoot + "/cpu.stat":           "usage_usec 7\nuser_usec 5\n",
		cgroupRoot + "/memory.stat":        "anon 100\nfile 500\nshmem 10\nanon_thp 9\n",
	}} {
		const io = "rchar: 900\nwchar: 900\nsyscr: 9\nsyscw: 9\nread_bytes: %d\nwrite_bytes: %d\ncancelled_write_bytes: 0\n"
		files["proc/1/io"], files["proc/7/io"], files["proc/8/exited"] = fmt.Sprintf(io, 1, 10), fmt.Sprintf(io, 2, 20), ""
		if got := readFrom(t, false, files); !proto.Equal(got, want) {
			t.Errorf("version %d: got %v, want %v", version+1, got, want)
		}
	}
}

func TestWhatCannotBeReadIsNamedAndTheRestIsGiven(t *testing.T) {
	got := readFrom(t, false, map[string]string{cgroupRoot + "/cgroup.controllers": "", cgroupRoot + "/cpu.stat": "usage_usec 7\n"})
	problems := strings.Join(got.GetProblems(), "\n")
	if got.GetCpuNanoseconds() != 7000 || got.GetMemoryUsedBytes() != 0 || len(got.GetProblems()) != 2 || !strings.Contains(problems, "for memory") || !strings.Contains(problems, "for the disks") {
		t.Errorf("got %v", got)
	}
}
