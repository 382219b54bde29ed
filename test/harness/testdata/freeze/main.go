// Command freeze stands in for machined, and stops init in its tracks. Nothing
// then feeds the watchdog or keeps a trial's deadline, and the kernel sees no fault.
package main

import (
	"log"
	"os"
	"time"

	"github.com/keelson-os/keelson/internal/layout"
)

// PID 1 takes no SIGSTOP, but a cgroup freezes it like any other process.
const cgroup = "/sys/fs/cgroup/frozen"

func main() {
	if path, _ := os.Executable(); os.Getppid() != 1 || path != layout.Machined {
		log.Fatal("this program hangs a machine, and runs only in the place of a node's machined")
	}
	must(os.MkdirAll(cgroup, 0o755))
	must(os.WriteFile(cgroup+"/cgroup.procs", []byte("1"), 0))
	must(os.WriteFile(cgroup+"/cgroup.freeze", []byte("1"), 0))
	// Standard output leads through init.
	must(os.WriteFile("/dev/console", []byte("init is frozen\n"), 0))
	for {
		time.Sleep(time.Hour)
	}
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
