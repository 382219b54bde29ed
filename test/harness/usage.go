package harness

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// NodeProcess is a process of a node in namespaces, as the host sees it.
type NodeProcess struct {
	PID int
	// Program is the file's name, and for kube the component's.
	Program string
	// CPU includes that of the children that it has waited for.
	CPU time.Duration
}

// Processes lists those of a node in namespaces, its pods' included.
func (c *Cluster) Processes(node string) []NodeProcess {
	c.t.Helper()
	dirs, err := filepath.Glob("/proc/[0-9]*")
	c.Must(err)
	children := map[int][]int{}
	for _, dir := range dirs {
		pid, _ := strconv.Atoi(filepath.Base(dir))
		parent := ProcessStatus(pid, "PPid")
		children[parent] = append(children[parent], pid)
	}
	first, err := strconv.Atoi(filepath.Base(c.initOf(node)))
	c.Must(err)
	var processes []NodeProcess
	for queue := []int{first}; len(queue) > 0; queue = append(queue[1:], children[queue[0]]...) {
		if p, alive := readProcess(queue[0]); alive {
			processes = append(processes, p)
		}
	}
	return processes
}

func readProcess(pid int) (p NodeProcess, alive bool) {
	stat, errStat := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	line, errLine := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	if errStat != nil || errLine != nil || len(line) == 0 {
		return p, false
	}
	args := strings.Split(string(line), "\x00")
	if p = (NodeProcess{PID: pid, Program: filepath.Base(args[0])}); p.Program == "kube" {
		p.Program = args[1]
	}
	// The four times are fields 14 to 17, and the first after the name is field 3.
	for _, field := range strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))[11:15] {
		ticks, _ := strconv.Atoi(field)
		p.CPU += time.Duration(ticks) * 10 * time.Millisecond
	}
	return p, true
}

// CPUTime adds up that of the processes.
func CPUTime(processes []NodeProcess) (total time.Duration) {
	for _, p := range processes {
		total += p.CPU
	}
	return total
}

// Memory is what some processes have resident, with every page counted once. That is their summed
// PSS on a machine of their own: here, the kernel's figure would share programs out among the nodes.
type Memory struct {
	// Own has the pages that belong to no file, by program. Files is the rest.
	Own   map[string]int
	Files int
}

func mebibytes(pages int) float64 { return float64(pages*os.Getpagesize()) / (1 << 20) }

// MiB returns the sum.
func (m Memory) MiB() float64 {
	pages := m.Files
	for _, own := range m.Own {
		pages += own
	}
	return mebibytes(pages)
}

func (m Memory) String() string {
	text := fmt.Sprintf("%.0f MiB: mapped files %.0f", m.MiB(), mebibytes(m.Files))
	for _, program := range slices.SortedFunc(maps.Keys(m.Own), func(a, b string) int { return cmp.Compare(m.Own[b], m.Own[a]) }) {
		text += fmt.Sprintf(", %s %.0f", program, mebibytes(m.Own[program]))
	}
	return text
}

// MemoryOf needs root, to whom alone the kernel says which pages are the same.
func MemoryOf(processes []NodeProcess) (Memory, error) {
	const present, ofFile, frameBits = 1 << 63, 1 << 61, 1<<55 - 1
	m, seen := Memory{Own: map[string]int{}}, map[uint64]bool{}
	for _, p := range processes {
		entries, err := pageEntries(p.PID)
		if _, alive := readProcess(p.PID); err != nil && alive {
			return m, err
		}
		for _, entry := range entries {
			switch frame := entry & frameBits; {
			case entry&present == 0 || seen[frame]:
			case frame == 0:
				return m, errors.New("the kernel hides the numbers of pages; run this as root")
			case entry&ofFile != 0:
				seen[frame] = true
				m.Files++
			default:
				seen[frame] = true
				m.Own[p.Program]++
			}
		}
	}
	return m, nil
}

var mapping = regexp.MustCompile(`(?ms)^([0-9a-f]+)-([0-9a-f]+) .*?^Rss: +(\d+)`)

// pageEntries reads the page map of every mapping that has something resident.
func pageEntries(pid int) (entries []uint64, err error) {
	mappings, errMaps := os.ReadFile(fmt.Sprintf("/proc/%d/smaps", pid))
	pages, err := os.Open(fmt.Sprintf("/proc/%d/pagemap", pid))
	defer func() { _ = pages.Close() }() // Closing none is harmless.
	if err := errors.Join(err, errMaps); err != nil {
		return nil, err
	}
	size := int64(os.Getpagesize())
	for _, match := range mapping.FindAllStringSubmatch(string(mappings), -1) {
		if match[3] == "0" {
			continue
		}
		from, _ := strconv.ParseInt(match[1], 16, 64)
		to, _ := strconv.ParseInt(match[2], 16, 64)
		data := make([]byte, (to-from)/size*8)
		if _, err := pages.ReadAt(data, from/size*8); err != nil {
			return nil, err
		}
		for entry := range slices.Chunk(data, 8) {
			entries = append(entries, binary.NativeEndian.Uint64(entry))
		}
	}
	return entries, nil
}
