package namespace

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/provision/usernet"
)

const uplinkName = "uplink"

// addUplink gives the hub a default route into this process, which makes each
// connection anew with dial. So the host needs no link, route or firewall rule.
func (h *hub) addUplink(ctx context.Context, dial usernet.DialFunc) error {
	var tun *os.File
	err := h.ns.do(func() (err error) {
		tun, err = openTun(uplinkName)
		return err
	})
	if err != nil {
		return fmt.Errorf("open /dev/net/tun for the way out (%w); use --isolated to do without", err)
	}
	context.AfterFunc(ctx, func() { _ = tun.Close() })
	link, err := h.ns.up(uplinkName, nil)
	if err != nil {
		return err
	}
	for _, r := range h.family.Ranges() {
		everywhere := netip.PrefixFrom(r.Addr(), 0).Masked()
		if err := h.ns.links.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Dst: ipNet(everywhere)}); err != nil {
			return fmt.Errorf("add a default route: %w", err)
		}
	}
	// A packet that the kernel does not take is lost, as on any link.
	uplink, err := usernet.NewUplink(ctx, dial, func(packet []byte) { _, _ = tun.Write(packet) })
	if err != nil {
		return err
	}
	go func() {
		for packet := make([]byte, usernet.MTU); ; {
			n, err := tun.Read(packet)
			if err != nil {
				return
			}
			uplink.Send(packet[:n])
		}
	}()
	return nil
}

func openTun(name string) (*os.File, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), name), nil
}
