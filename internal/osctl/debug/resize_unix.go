//go:build unix

package debug

import (
	"os"
	"os/signal"
	"syscall"
)

func resizes() (changes <-chan os.Signal, stop func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGWINCH)
	return signals, func() { signal.Stop(signals) }
}
