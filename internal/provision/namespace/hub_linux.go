package namespace

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/internal/provision/resolver"
)

// hub is the namespace of the bridge that every machine hangs on. The bridge's
// own addresses are the gateway.
type hub struct {
	ns     *netns
	family provision.Family
	bridge netlink.Link
	stop   context.CancelFunc

	dhcp     bool
	machines atomic.Pointer[[]provision.Machine]
}

func newHub(state *provision.State) (*hub, error) {
	ns, err := newNetns(true)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	h := &hub{ns: ns, family: state.Family, dhcp: state.DHCP, stop: stop}
	if err = h.addBridge(); err == nil {
		err = ns.do(func() error { return h.serveDNS(ctx, state.Isolated) })
	}
	if err == nil && h.dhcp {
		err = ns.do(func() error { return h.serveDHCP(ctx) })
	}
	if err == nil && !state.Isolated {
		err = h.addUplink(ctx, new(net.Dialer).DialContext)
	}
	if err != nil {
		return nil, errors.Join(err, h.close())
	}
	return h, nil
}

func (h *hub) addBridge() (err error) {
	bridge := &netlink.Bridge{LinkAttrs: linkAttrs("hub"), MulticastSnooping: new(false)}
	bridge.HardwareAddr = provision.Machine{}.MAC()
	if err := h.ns.links.LinkAdd(bridge); err != nil {
		return fmt.Errorf("add a bridge: %w", err)
	}
	if h.bridge, err = h.ns.up(bridge.Name, h.family.Gateways()); err != nil {
		return err
	}
	// What is sent to an address behind NAT gets no answer, as on the internet.
	for _, r := range h.family.Ranges() {
		if err := h.ns.links.RouteAdd(&netlink.Route{Dst: ipNet(r), Type: unix.RTN_BLACKHOLE}); err != nil {
			return fmt.Errorf("add a route to %s: %w", r, err)
		}
	}
	return nil
}

func (h *hub) serveDNS(ctx context.Context, isolated bool) error {
	addr := netip.AddrPortFrom(h.family.Gateways()[0].Addr(), resolver.Port)
	udp, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(addr))
	if err != nil {
		return err
	}
	tcp, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(addr))
	if err != nil {
		return errors.Join(err, udp.Close())
	}
	resolver.New(isolated).Serve(ctx, udp, tcp)
	return nil
}

func (h *hub) close() error {
	h.stop()
	return h.ns.close()
}

func (h *hub) rewire(machines []provision.Machine) error {
	h.machines.Store(new(slices.Clone(machines)))
	for _, m := range machines {
		for _, extra := range m.ExtraAddresses {
			// So the host, and nodes with no address in that subnet, reach it too.
			host := netip.PrefixFrom(extra.Addr(), extra.Addr().BitLen())
			if err := h.ns.links.RouteReplace(&netlink.Route{LinkIndex: h.bridge.Attrs().Index, Dst: ipNet(host)}); err != nil {
				return fmt.Errorf("add a route to %s: %w", host, err)
			}
		}
	}
	return partition(h.ns, machines)
}

func portName(m provision.Machine) string { return fmt.Sprintf("port%d", m.ID) }

// cable is the network of one machine, for one boot.
type cable struct {
	hub    *hub
	port   netlink.Link
	node   *netns
	router *netns // nil unless the machine is behind NAT
}

func (h *hub) plug(m provision.Machine) (*cable, error) {
	c := &cable{hub: h}
	if err := c.build(m); err != nil {
		return nil, errors.Join(err, c.close())
	}
	return c, nil
}

func (c *cable) build(m provision.Machine) (err error) {
	if c.node, err = newNetns(false); err != nil {
		return err
	}
	if !m.NAT {
		return c.attach(c.node, m)
	}
	if c.router, err = newNetns(true); err != nil {
		return err
	}
	if err := errors.Join(c.attach(c.router, m), masquerade(c.router, "eth0"), c.router.veth("lan", c.node, "eth0", nil)); err != nil {
		return err
	}
	gateways := c.hub.family.NATGateways(m)
	if _, err := c.router.up("lan", gateways); err != nil {
		return err
	}
	_, err = c.node.up("eth0", c.hub.family.NATAddresses(m), gateways...)
	return err
}

// attach gives ns an eth0 on the bridge.
func (c *cable) attach(ns *netns, m provision.Machine) (err error) {
	if err := c.hub.ns.veth(portName(m), ns, "eth0", m.MAC()); err != nil {
		return err
	}
	if c.port, err = c.hub.ns.up(portName(m), nil); err != nil {
		return err
	}
	if err := c.hub.ns.links.LinkSetMaster(c.port, c.hub.bridge); err != nil {
		return err
	}
	if c.hub.leasing(m) {
		return nil
	}
	_, err = ns.up("eth0", slices.Concat(m.Prefixes(), m.ExtraAddresses), c.hub.family.Gateways()...)
	return err
}

// pull takes the port off the bridge, which the machine cannot see.
func (c *cable) pull() error { return ignoreGone(c.hub.ns.links.LinkSetNoMaster(c.port)) }

func (c *cable) close() (err error) {
	// The kernel would remove the port with the namespace, but later, and the next boot needs its name.
	if c.port != nil {
		err = ignoreGone(c.hub.ns.links.LinkDel(c.port))
	}
	return errors.Join(err, c.node.close(), c.router.close())
}

// ignoreGone allows for a port that went with its machine's eth0.
func ignoreGone(err error) error {
	if errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}
