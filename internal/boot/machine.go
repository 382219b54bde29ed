package boot

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/bootentry"
	"github.com/keelson-os/keelson/internal/layout"
)

// BaseModules are loaded on every machine, in this order, before any driver.
// The initramfs has no modprobe for the kernel to call, so the checksum that
// erofs asks for has to be there first.
var BaseModules = append([]string{"i6300esb", "button", "evdev", "crc32c_generic", "erofs", "dm_verity", "efivarfs"}, bootentry.Modules...)

// openFilesLimit replaces the kernel's 4,096 for every process of the node.
const openFilesLimit = 1 << 20

func runOnMachine() {
	sig := catchSignals()
	if err := mountAll(kernelMounts); err != nil {
		say(os.Stderr, "cannot boot: %v", err)
		return
	}
	console := openConsoles()
	g := newGuard(console, sig)
	var power string
	if output, err := bootMachine(console, sig, g); err != nil {
		// With no image to fall back to, a reboot would fail the same way, and wipe
		// the reason off the screen. An altered block, if that is the cause, speaks first.
		say(console, "cannot boot: %v", err)
		time.AfterFunc(time.Second, func() { g.failTrial(fmt.Sprintf("it could not boot (%v)", err)) })
		say(console, "unless there is an image to go back to, nothing more will happen; press the power button to turn the machine off")
		power = powerFor(<-sig.power)
	} else {
		say(console, "starting machined, %.1f s after the kernel", uptime())
		power = newSupervisor(console, output, sig).run()
	}
	g.goingDown()
	shutDown(console, sig, power)
}

// bootMachine makes the verified root the root, and returns machined's output.
func bootMachine(console io.Writer, sig signals, g *guard) (*os.File, error) {
	if err := unix.Reboot(unix.LINUX_REBOOT_CMD_CAD_OFF); err != nil {
		return nil, fmt.Errorf("take over Ctrl-Alt-Del: %w", err)
	}
	modules, err := loadBaseModules(console)
	if err != nil {
		return nil, err
	}
	go feedWatchdogs(console, g.starve)
	watchPowerButton(console, sig.power)

	showStubFiles, err := keepStubFiles()
	if err != nil {
		return nil, err
	}
	disk, err := mountRoot(console, modules, sig, g)
	if err != nil {
		return nil, err
	}
	if err := prepareRoot(disk); err != nil {
		return nil, err
	}
	if err := errors.Join(showStubFiles(), g.handOver()); err != nil {
		return nil, err
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	// /dev/console is only one of the consoles, and the claim code belongs on all.
	go func() { _, _ = io.Copy(console, r) }()
	return w, nil
}

func loadBaseModules(console io.Writer) (*moduleSet, error) {
	modules, err := openModules()
	if err != nil {
		return nil, err
	}
	for _, name := range BaseModules {
		// A machine without ACPI can do without some. If the root needs the
		// module, the step that needs it fails next.
		if err := modules.load(name); err != nil {
			say(console, "%v", err)
		}
	}
	return modules, nil
}

// mountRoot returns the kernel's name of the disk that the root is on, if any.
func mountRoot(console io.Writer, modules *moduleSet, sig signals, g *guard) (string, error) {
	cmdline, err := os.ReadFile("/proc/cmdline")
	if err != nil {
		return "", err
	}
	root, err := ParseRoot(string(cmdline))
	if err != nil {
		return "", err
	}
	var part partition
	if bootedFromMedium() {
		part, err = attachMedium(modules)
	} else {
		part, err = awaitPartition(console, modules, root.PartitionUUID(), sig.power)
	}
	if err != nil {
		return "", err
	}
	g.begin(root, part)
	if err := watchAlteredBlocks(console, part, g.failAltered); err != nil {
		return "", err
	}
	device, err := openVerity(root, part)
	if err != nil {
		return "", fmt.Errorf("open dm-verity on %s: %w; write the image to the disk again", part, err)
	}
	g.paths.Lock()
	defer g.paths.Unlock()
	if err := switchRoot(device); err != nil {
		return "", fmt.Errorf("the root on %s: %w; write the image to the disk again", part, err)
	}
	return part.disk, nil
}

func prepareRoot(disk string) error {
	if err := mountAll(nodeMounts); err != nil {
		return err
	}
	if err := linkStandardStreams(); err != nil {
		return err
	}
	// The kubelet and CSI drivers need mounts to propagate.
	if err := unix.Mount("", "/", "", unix.MS_SHARED|unix.MS_REC, ""); err != nil {
		return fmt.Errorf("make the mounts shared: %w", err)
	}
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: openFilesLimit, Max: openFilesLimit}); err != nil {
		return fmt.Errorf("raise the limit on open files: %w", err)
	}
	if err := furnishRun(); err != nil {
		return err
	}
	return os.WriteFile(layout.BootDiskFile, []byte(disk), 0o644)
}

func uptime() float64 {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &now); err != nil {
		return 0
	}
	return float64(now.Nano()) / 1e9
}
