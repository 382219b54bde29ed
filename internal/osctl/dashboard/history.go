package dashboard

import (
	"fmt"
	"slices"
	"time"

	statsv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/stats/v1"
)

// kept is more columns than a graph has on the widest screen.
const kept = 300

// point is one column of the graphs. The zero one is a gap.
type point struct {
	known bool
	// cpu and memory are shares of all that the node has. The others are in bytes a second.
	cpu, memory, read, written, received, sent float64
}

// rate is how fast a counter rose between two samples. One falls when a disk, a link or a process goes.
func rate(before, after *statsv1.SampleResponse, from, to uint64) float64 {
	if to < from || after.GetUptimeNanoseconds() <= before.GetUptimeNanoseconds() {
		return 0
	}
	return float64(to-from) / (float64(after.GetUptimeNanoseconds()-before.GetUptimeNanoseconds()) / 1e9)
}

// between goes by the node's own clock, so delays on the way distort nothing.
func between(before, after *statsv1.SampleResponse) point {
	if before == nil || after.GetUptimeNanoseconds() <= before.GetUptimeNanoseconds() {
		return point{}
	}
	return point{
		known:    true,
		cpu:      share(rate(before, after, before.GetCpuNanoseconds(), after.GetCpuNanoseconds())/1e9, float64(after.GetCpus())),
		memory:   share(float64(after.GetMemoryUsedBytes()), float64(after.GetMemoryTotalBytes())),
		read:     rate(before, after, before.GetDiskReadBytes(), after.GetDiskReadBytes()),
		written:  rate(before, after, before.GetDiskWrittenBytes(), after.GetDiskWrittenBytes()),
		received: rate(before, after, before.GetNetworkReceivedBytes(), after.GetNetworkReceivedBytes()),
		sent:     rate(before, after, before.GetNetworkSentBytes(), after.GetNetworkSentBytes()),
	}
}

// history has a point for each interval, the latest last.
type history []point

func (h *history) add(p point, columns int) {
	*h = append(*h, slices.Repeat(history{p}, min(columns, kept))...).latest(kept)
}

func (h history) latest(count int) history { return h[max(len(h)-count, 0):] }

func (h history) now() point {
	if len(h) == 0 {
		return point{}
	}
	return h[len(h)-1]
}

// share lies between 0 and 1.
func share(part, whole float64) float64 {
	if whole <= 0 {
		return 0
	}
	return min(max(part/whole, 0), 1)
}

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

// size takes at most four columns. Its units are powers of 1024.
func size[N uint64 | float64](bytes N) string {
	value, units := float64(bytes), "BKMGTPE"
	for value >= 999.5 && len(units) > 1 {
		value, units = value/1024, units[1:]
	}
	if value < 9.95 && units[0] != 'B' {
		return fmt.Sprintf("%.1f%c", value, units[0])
	}
	return fmt.Sprintf("%.0f%c", min(value, 999), units[0])
}

func duration(d time.Duration) string {
	switch seconds := int(d.Seconds()); {
	case d >= 24*time.Hour:
		return fmt.Sprintf("%dd%dh", seconds/86400, seconds/3600%24)
	case d >= time.Hour:
		return fmt.Sprintf("%dh%dm", seconds/3600, seconds/60%60)
	}
	return d.Truncate(time.Second).String()
}
