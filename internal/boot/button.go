package boot

import (
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	keyPower   = 116
	keyPressed = 1
)

// inputEvent is the kernel's struct input_event.
type inputEvent struct {
	Time       unix.Timeval
	Type, Code uint16
	Value      int32
}

// watchPowerButton listens to the input devices that exist by now, which include
// ACPI's buttons.
func watchPowerButton(console io.Writer, power chan<- os.Signal) {
	devices, _ := filepath.Glob("/dev/input/event*") // The pattern is well formed.
	for _, device := range devices {
		f, err := os.Open(device)
		if err != nil {
			say(console, "the power button may not work: %v", err)
			continue
		}
		go func() {
			readPowerButton(f, power)
			_ = f.Close()
		}()
	}
}

// readPowerButton returns when the device is gone.
func readPowerButton(device io.Reader, power chan<- os.Signal) {
	var event inputEvent
	for binary.Read(device, binary.NativeEndian, &event) == nil {
		if event.Type == unix.EV_KEY && event.Code == keyPower && event.Value == keyPressed {
			requestPower(power, syscall.SIGTERM)
		}
	}
}
