package boot

import (
	"bytes"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// consoleLimit bounds each write, so that Scroll Lock or a stuck serial line
// cannot stop the node.
const consoleLimit = time.Second

// consoles writes to every console that the kernel uses.
type consoles struct {
	mu    sync.Mutex
	files []*os.File
	// kept is the end of what was written, in whole lines.
	kept []byte
}

func openConsoles() *consoles {
	c := &consoles{}
	// If the list is unreadable, there is still standard output.
	active, _ := os.ReadFile("/sys/class/tty/console/active")
	for name := range strings.FieldsSeq(string(active)) {
		if f, err := os.OpenFile("/dev/"+name, os.O_WRONLY|unix.O_NOCTTY|unix.O_NONBLOCK, 0); err == nil {
			c.files = append(c.files, f)
		}
	}
	if len(c.files) == 0 {
		c.files = []*os.File{os.Stdout}
	}
	return c
}

// Write never fails: a serial port that does not exist must not silence the screen.
func (c *consoles) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.kept = append(c.kept, p...); len(c.kept) > keptLog {
		_, rest, _ := bytes.Cut(c.kept[len(c.kept)-keptLog/2:], []byte("\n"))
		c.kept = bytes.Clone(rest)
	}
	for _, f := range c.files {
		_ = f.SetWriteDeadline(time.Now().Add(consoleLimit))
		_, _ = f.Write(p)
	}
	return len(p), nil
}

func (c *consoles) recent() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return string(c.kept)
}

// drain waits until the last words have left the serial port.
func (c *consoles) drain() {
	within(consoleLimit, func() {
		for _, f := range c.files {
			_ = unix.IoctlSetInt(int(f.Fd()), unix.TCSBRK, 1) // tcdrain(3)
		}
	})
}
