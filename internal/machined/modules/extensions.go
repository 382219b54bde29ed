package modules

import (
	"context"
	"fmt"
	"log/slog"
	"strings"

	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/machined/graph"
)

// Extensions are those in the running image. The ID is the start of the digest, as two may have one name.
var Extensions = graph.Kind[artifact.Extension]{Name: "extensions"}

func extensions(releaseFile string) graph.Controller {
	return graph.Controller{
		Name:    "extensions",
		Outputs: graph.Kinds{Extensions},
		Reconcile: func(_ context.Context, tx *graph.Tx) error {
			installed, err := artifact.ReadInstalled(releaseFile)
			if err != nil {
				// A list for people must not keep a node from being ready.
				slog.Warn("cannot list the extensions", "error", err)
			}
			for _, e := range installed.Extensions.List() {
				Extensions.SetID(tx, fmt.Sprintf("%.12s", strings.TrimPrefix(e.Digest, "sha256:")), e)
			}
			return nil
		},
	}
}
