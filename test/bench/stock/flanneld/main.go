// Command flanneld is the node's flannel as a program of its own, for the baseline.
package main

import (
	"os"

	"github.com/keelson-os/keelson/internal/cluster/upstream/flannel"
)

func main() { os.Exit(flannel.Main()) }
