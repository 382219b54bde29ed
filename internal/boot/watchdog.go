package boot

import (
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const (
	watchdogDevices = "/dev/watchdog[0-9]*"
	watchdogSeconds = 60
	feedInterval    = 5 * time.Second
)

// feedWatchdogs has the hardware reset a machine whose kernel or init no longer
// runs, or once starve is closed. It arms all, since a board may have one that is
// wired to nothing, and keeps looking, since machined loads more drivers.
func feedWatchdogs(console io.Writer, starve <-chan struct{}) {
	dogs := map[string]*os.File{}
	for tick := time.Tick(feedInterval); ; {
		devices, _ := filepath.Glob(watchdogDevices) // The pattern is well formed.
		for _, device := range devices {
			if dogs[device] == nil {
				armWatchdog(console, device, dogs)
			}
		}
		for _, dog := range dogs {
			// If feeding fails, the reset that follows is the remedy.
			_, _ = dog.Write([]byte{0})
		}
		select {
		case <-starve:
			return
		case <-tick:
		}
	}
}

func armWatchdog(console io.Writer, device string, dogs map[string]*os.File) {
	dog, err := os.OpenFile(device, os.O_WRONLY, 0)
	if err != nil {
		return // Someone else has it, and feeds it.
	}
	dogs[device] = dog
	if err := unix.IoctlSetPointerInt(int(dog.Fd()), unix.WDIOC_SETTIMEOUT, watchdogSeconds); err != nil {
		say(console, "%s keeps its own time-out: %v", device, err)
	}
}
