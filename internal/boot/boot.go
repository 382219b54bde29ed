package boot

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/keelson-os/keelson/internal/layout"
)

// InitramfsMarker is a file that only Keelson's initramfs has. Without it init
// does not touch mounts or power, so it is harmless as a container's entrypoint.
const InitramfsMarker = "/etc/keelson-initramfs"

const searchPath = "PATH=/usr/sbin:/usr/bin"

// Main runs init and returns its exit code. On a machine it never returns.
func Main() int {
	if os.Getpid() != 1 {
		say(os.Stderr, "this program boots a Keelson node and runs only as PID 1; to try one, run: osctl cluster create DIR")
		return 2
	}
	if os.Getenv(layout.PlatformEnv) == layout.PlatformNamespace {
		return runInNamespaces()
	}
	if _, err := os.Stat(InitramfsMarker); err != nil {
		say(os.Stderr, "this is neither Keelson's initramfs nor a node in namespaces; to try one, run: osctl cluster create DIR")
		return 2
	}
	runOnMachine()
	return 1
}

// runInNamespaces leaves the cleaning up to the kernel, which ends every
// process of a PID namespace when its init exits.
func runInNamespaces() int {
	s := newSupervisor(os.Stdout, os.Stdout, catchSignals())
	s.env = append(s.env, layout.PlatformEnv+"="+layout.PlatformNamespace)
	if err := furnishRun(); err != nil {
		say(os.Stdout, "cannot boot: %v", err)
		return 1
	}
	power := s.run()
	sayGoodbye(os.Stdout, power)
	if power == layout.PowerReboot {
		return layout.ExitReboot
	}
	return 0
}

// furnishRun also makes the folder in which programs such as iscsiadm take their locks.
func furnishRun() error {
	return errors.Join(os.MkdirAll(layout.RunDir, 0o755), os.MkdirAll("/run/lock", 0o755))
}

// say prints one line. There is nowhere to report that the console failed.
func say(console io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintf(console, "init: "+format+"\n", args...)
}

func sayGoodbye(console io.Writer, power string) {
	if power == layout.PowerReboot {
		say(console, "rebooting")
	} else {
		say(console, "powering off")
	}
}
