// Command memory wraps machined, and leaves a process behind that prints the
// node's use of memory on the console. An etcd-only node can run no pod that would.
//
// Each line has the peaks of ten samples, 50 ms apart, in KiB: what the kernel
// cannot hand out (MemTotal - MemAvailable), the same plus the pages that wait
// to be written, and machined's anonymous memory.
package main

import (
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/keelson-os/keelson/internal/layout"
)

func main() {
	if len(os.Args) == 3 && os.Args[1] == "sample" {
		sample(os.Args[2])
	}
	if path, _ := os.Executable(); os.Getppid() != 1 || path != layout.Machined {
		log.Fatal("this program runs only in the place of a node's machined")
	}
	_, err := syscall.ForkExec("/proc/self/exe", []string{"memory", "sample", strconv.Itoa(os.Getpid())}, &syscall.ProcAttr{Files: []uintptr{0, 1, 2}})
	if err == nil {
		// machined refuses to run from any other path than its own.
		err = syscall.Mount(layout.Machined+".real", layout.Machined, "", syscall.MS_BIND, "")
	}
	if err == nil {
		err = syscall.Exec(layout.Machined, os.Args, os.Environ())
	}
	log.Fatal(err)
}

func sample(pid string) {
	for {
		var used, withDirty, machined int
		for range 10 {
			node := read("/proc/meminfo")
			now := node["MemTotal"] - node["MemAvailable"]
			used = max(used, now)
			withDirty = max(withDirty, now+node["Dirty"]+node["Writeback"])
			machined = max(machined, read("/proc/" + pid + "/status")["RssAnon"])
			time.Sleep(50 * time.Millisecond)
		}
		fmt.Printf("memory: %d %d %d\n", used, withDirty, machined)
	}
}

// read returns the numbers of a file with lines such as "Dirty: 12 kB".
func read(path string) map[string]int {
	data, err := os.ReadFile(path)
	if err != nil {
		// machined has exited.
		os.Exit(0)
	}
	numbers := map[string]int{}
	for line := range strings.Lines(string(data)) {
		if fields := strings.Fields(line); len(fields) == 3 {
			numbers[strings.TrimSuffix(fields[0], ":")], _ = strconv.Atoi(fields[1])
		}
	}
	return numbers
}
