// Command coredns is the node's CoreDNS as a program of its own, for the baseline.
package main

import (
	"os"

	"github.com/keelson-os/keelson/internal/cluster/upstream/coredns"
)

func main() { os.Exit(coredns.Main()) }
