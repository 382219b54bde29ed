// Command nonetwork wraps kube, and hides the pod network's config from
// containerd. Every service then runs and is healthy, but the kubelet reports
// its Node as not Ready.
package main

import (
	"bytes"
	"log"
	"os"
	"strings"
	"syscall"
)

func main() {
	if len(os.Args) > 2 && os.Args[1] == "containerd" {
		config, err := os.ReadFile(strings.TrimPrefix(os.Args[2], "--config="))
		if err != nil {
			log.Fatal(err)
		}
		const changed = "/run/nonetwork.toml"
		if err := os.WriteFile(changed, bytes.ReplaceAll(config, []byte("/etc/cni/net.d"), []byte("/run/nonetwork/net.d")), 0o600); err != nil {
			log.Fatal(err)
		}
		os.Args[2] = "--config=" + changed
	}
	log.Fatal(syscall.Exec("/usr/bin/kube.real", os.Args, os.Environ()))
}
