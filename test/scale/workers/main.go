// Command workers simulates a worker for each NAME.bundle in a folder, and keeps telling
// of them in that folder's workers.json. Each has a graph of its own, with the node's real
// directory, join, balancer and tunnel controllers. It has to run in the cluster's network.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/keelson-os/keelson/internal/version"
	"github.com/keelson-os/keelson/test/scale"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: workers FOLDER VERSION")
	}
	dir := os.Args[1]
	version.Version = os.Args[2]
	slog.SetLogLoggerLevel(slog.LevelWarn)
	bundles, err := filepath.Glob(filepath.Join(dir, "*.bundle"))
	check(err)
	var workers []*worker
	// Nothing is ever sent to these addresses.
	address := netip.MustParseAddr("10.5.200.0")
	for _, bundle := range bundles {
		address = address.Next()
		w, err := newWorker(bundle, address)
		check(err)
		workers = append(workers, w)
	}
	for _, w := range workers {
		go func() { check(w.graph.Run(context.Background())) }()
		go w.keepWatching()
	}
	for range time.Tick(100 * time.Millisecond) {
		var report []scale.Worker
		for _, w := range workers {
			report = append(report, w.report())
		}
		data, err := json.Marshal(report)
		file := filepath.Join(dir, "workers.json")
		check(errors.Join(err, os.WriteFile(file+".new", data, 0o600), os.Rename(file+".new", file)))
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
