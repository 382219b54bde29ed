package boot

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/keelson-os/keelson/internal/layout"
)

// signals has a channel for each kind, so that a burst of one kind cannot make
// os/signal drop another.
type signals struct {
	power, child, forward chan os.Signal
	// hurry is closed when a shutdown is to wait for machined no longer.
	hurry chan struct{}
}

func catchSignals() signals {
	catch := func(list ...os.Signal) chan os.Signal {
		c := make(chan os.Signal, len(list))
		signal.Notify(c, list...)
		return c
	}
	// Go would exit on these, which in PID 1 panics the kernel. They are caught
	// and not ignored, because children inherit what is ignored.
	catch(syscall.SIGPIPE, syscall.SIGABRT, syscall.SIGTRAP, syscall.SIGILL, syscall.SIGSTKFLT,
		syscall.SIGSYS, syscall.SIGSEGV, syscall.SIGBUS, syscall.SIGFPE)
	return signals{
		power:   catch(syscall.SIGTERM, syscall.SIGUSR2, syscall.SIGINT),
		child:   catch(syscall.SIGCHLD),
		forward: catch(syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGQUIT),
		hurry:   make(chan struct{}),
	}
}

// powerFor follows the kernel, which sends SIGINT for Ctrl-Alt-Del.
func powerFor(sig os.Signal) string {
	if sig == syscall.SIGINT {
		return layout.PowerReboot
	}
	return layout.PowerOff
}

// requestPower never blocks: a full channel already holds a request.
func requestPower(power chan<- os.Signal, sig os.Signal) {
	select {
	case power <- sig:
	default:
	}
}
