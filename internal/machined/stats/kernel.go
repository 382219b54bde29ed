package stats

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	statsv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/stats/v1"
)

const (
	// The kernel counts in these units, whatever the disk or its own timer.
	sectorSize = 512
	tick       = 10 * time.Millisecond
	// namespaceCard is the one link that leaves a node in namespaces.
	namespaceCard = "eth0"
)

// Kernel is where the figures of the whole node come from.
type Kernel struct {
	// Root holds proc and sys.
	Root string
	// Hardware is false in namespaces, where the totals in /proc are the host's.
	Hardware bool
}

func (k Kernel) path(elements ...string) string {
	return filepath.Join(k.Root, filepath.Join(elements...))
}

func (k Kernel) exists(elements ...string) bool {
	_, err := os.Stat(k.path(elements...))
	return err == nil
}

func nanoseconds(seconds float64) uint64 { return uint64(seconds * 1e9) }

// read fills in what it can, and names the rest in the sample's problems.
func (k Kernel) read(s *statsv1.SampleResponse) {
	note := func(what string, err error) {
		if err != nil {
			s.Problems = append(s.Problems, fmt.Sprintf("no figures for %s: %v", what, err))
		}
	}
	proc, err := procfs.NewFS(k.path("proc"))
	if note("the node", err); err != nil {
		return
	}
	s.Cpus = uint32(runtime.NumCPU())
	note("the uptime", uptime(proc, s))
	note("the network", k.network(proc, s))
	note("memory", memory(proc, s))
	if k.Hardware {
		note("the CPU", cpu(proc, s))
		note("the disks", k.disks(s))
		return
	}
	busy, used := k.cgroup()
	s.CpuNanoseconds, err = busy.sum(k)
	note("the CPU", err)
	s.MemoryUsedBytes, err = used.sum(k)
	note("memory", err)
	note("the disks", processIO(proc, s))
}

func uptime(proc procfs.FS, s *statsv1.SampleResponse) error {
	var now unix.Timespec
	first, err := proc.Proc(1)
	if err := errors.Join(err, unix.ClockGettime(unix.CLOCK_BOOTTIME, &now)); err != nil {
		return err
	}
	stat, err := first.Stat()
	s.UptimeNanoseconds = uint64(now.Nano()) - stat.Starttime*uint64(tick)
	return err
}

func cpu(proc procfs.FS, s *statsv1.SampleResponse) error {
	stat, err := proc.Stat()
	// Guests' time is part of User. Stolen time counts as busy, since the node cannot have it.
	t := stat.CPUTotal
	s.CpuNanoseconds = nanoseconds(t.User + t.Nice + t.System + t.IRQ + t.SoftIRQ + t.Steal)
	return err
}

func memory(proc procfs.FS, s *statsv1.SampleResponse) error {
	info, err := proc.Meminfo()
	if err != nil {
		return err
	}
	if info.MemTotalBytes == nil || info.MemAvailableBytes == nil {
		return errors.New("/proc/meminfo lacks MemTotal or MemAvailable")
	}
	s.MemoryTotalBytes, s.MemoryUsedBytes = *info.MemTotalBytes, *info.MemTotalBytes-*info.MemAvailableBytes
	return nil
}

// network counts only cards, since what passes a bond, a VLAN or a tunnel passes a card too.
func (k Kernel) network(proc procfs.FS, s *statsv1.SampleResponse) error {
	links, err := proc.NetDev()
	for name, link := range links {
		if k.exists("sys/class/net", name, "device") || !k.Hardware && name == namespaceCard {
			s.NetworkReceivedBytes += link.RxBytes
			s.NetworkSentBytes += link.TxBytes
		}
	}
	return err
}

// disks likewise leaves out partitions, and what the device mapper puts on top of them.
func (k Kernel) disks(s *statsv1.SampleResponse) error {
	disks, err := os.ReadDir(k.path("sys/block"))
	for _, disk := range disks {
		// One that cannot be read has just been unplugged.
		stat, _ := os.ReadFile(k.path("sys/block", disk.Name(), "stat"))
		if fields := strings.Fields(string(stat)); len(fields) > 6 && k.exists("sys/block", disk.Name(), "device") {
			s.DiskReadBytes += number(fields[2]) * sectorSize
			s.DiskWrittenBytes += number(fields[6]) * sectorSize
		}
	}
	return err
}

// number is zero for a word that is none.
func number(word string) uint64 {
	n, _ := strconv.ParseUint(word, 10, 64)
	return n
}
