// Command machined is the node: the controller graph and the machine API. init
// runs it, and starts it again whenever it exits.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/keelson-os/keelson/internal/machined"
)

func main() {
	if err := machined.Run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "machined:", err)
		os.Exit(1)
	}
}
