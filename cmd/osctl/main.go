// Command osctl manages a cluster of Keelson nodes from one file.
package main

import (
	"os"

	"github.com/keelson-os/keelson/internal/osctl/command"
	"github.com/keelson-os/keelson/internal/osctl/local"
)

func main() { os.Exit(command.Main(local.Command())) }
