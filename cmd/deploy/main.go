// Command deploy applies manifests and charts. It is apart from kube, because Helm's
// packages take megabytes as they initialise, and would do so in every service.
package main

import (
	"os"

	"github.com/keelson-os/keelson/internal/deploy"
)

func main() {
	os.Exit(deploy.Main())
}
