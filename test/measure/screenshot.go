package main

import (
	"os"
	"time"

	"github.com/keelson-os/keelson/test/harness"
)

// screenshot shows a cluster that is given some work, for as long as fills the graphs.
func screenshot(t *trial, file string) {
	c := harness.Plan(t, harness.Options{ControlPlanes: 3, Workers: 1})
	c.Dir = c.TempPath("lab")
	c.Osctl(c.CreateArgs()...)
	screen := c.OsctlOnTerminal(120, 38, "dashboard")
	screen.Await(`4 of 4 nodes ready`)
	c.LoadDemo()
	for start := time.Now(); time.Since(start) < 35*time.Second; time.Sleep(4 * time.Second) {
		c.Osctl("backup", "create")
		c.Kubectl("get", "all,clusterroles", "--all-namespaces", "-o", "yaml")
	}
	screen.Await(`4 of 4 nodes ready`)
	// A picture that has stood for a moment is not one of half a frame.
	picture := ""
	for next := screen.SVG(); next != picture; next = screen.SVG() {
		picture = next
		time.Sleep(50 * time.Millisecond)
	}
	c.Must(os.WriteFile(file, []byte(picture), 0o644))
}
