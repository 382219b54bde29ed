// Command kube is containerd, etcd, the Kubernetes components, flannel and
// CoreDNS in one binary. The first argument says which to run.
package main

import (
	"os"

	"github.com/keelson-os/keelson/internal/cluster/upstream"
)

func main() {
	os.Exit(upstream.Main())
}
