// Command init is PID 1 of a Keelson node.
package main

import (
	"os"

	"github.com/keelson-os/keelson/internal/boot"
)

func main() {
	os.Exit(boot.Main())
}
