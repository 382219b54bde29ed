package graph

import (
	"log/slog"
	"sync/atomic"
)

// Background runs a controller's slow work beside its passes, so that the work
// holds up neither the node's readiness nor its way down. The zero value is ready for use.
type Background struct {
	busy atomic.Bool
	// lastError belongs to whoever has set busy.
	lastError string
}

// Start does nothing while earlier work runs. An error is logged when it differs from the last.
func (b *Background) Start(what string, work func() error) {
	if b.busy.Swap(true) {
		return
	}
	go func() {
		defer b.busy.Store(false)
		var text string
		if err := work(); err != nil {
			text = err.Error()
		}
		if text != "" && text != b.lastError {
			slog.Warn("could not finish "+what, "error", text)
		}
		b.lastError = text
	}()
}
