// Command machined is the node: the controller graph and the machine API. init
// runs it, and starts it again whenever it exits.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/machined"
	"github.com/keelson-os/keelson/internal/version"
)

func main() {
	// Without the file, the node must still answer: only upgrades depend on it.
	if installed, err := artifact.ReadInstalled(artifact.ReleaseFile); err == nil {
		version.Version = installed.Version
	}
	if err := machined.Run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "machined:", err)
		os.Exit(1)
	}
}
