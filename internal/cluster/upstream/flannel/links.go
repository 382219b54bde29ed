package flannel

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"

	"github.com/flannel-io/flannel/pkg/backend"
	"github.com/flannel-io/flannel/pkg/subnet"
	"github.com/vishvananda/netlink"
)

const (
	backendVXLAN     = "vxlan"
	backendHostGW    = "host-gw"
	backendWireguard = "wireguard"
)

// anyDevice matches the name of every device that one of our backends makes.
var anyDevice = regexp.MustCompile(`^flannel((-v6)?\.\d+|-wg(-v6)?)$`)

// findUplink finds the link that holds the node's addresses.
func findUplink(cfg *subnet.Config, nodeIPs []netip.Addr) (*backend.ExternalInterface, error) {
	var (
		uplink backend.ExternalInterface
		v6Link *net.Interface
		err    error
	)
	if cfg.EnableIPv4 {
		if uplink.Iface, uplink.IfaceAddr, err = linkHolding(nodeIPs, "IPv4", netip.Addr.Is4); err != nil {
			return nil, err
		}
	}
	if cfg.EnableIPv6 {
		if v6Link, uplink.IfaceV6Addr, err = linkHolding(nodeIPs, "IPv6", netip.Addr.Is6); err != nil {
			return nil, err
		}
		if uplink.Iface != nil && uplink.Iface.Index != v6Link.Index {
			return nil, fmt.Errorf("the node's addresses are on %s and %s, but flannel needs both on one link; choose others with nodeSubnets",
				uplink.Iface.Name, v6Link.Name)
		}
		uplink.Iface = v6Link
	}
	if uplink.Iface == nil {
		return nil, errors.New("the network configuration enables neither IPv4 nor IPv6")
	}
	uplink.IfaceName, uplink.ExtAddr, uplink.ExtV6Addr = uplink.Iface.Name, uplink.IfaceAddr, uplink.IfaceV6Addr
	return &uplink, nil
}

func linkHolding(nodeIPs []netip.Addr, family string, inFamily func(netip.Addr) bool) (*net.Interface, net.IP, error) {
	i := slices.IndexFunc(nodeIPs, inFamily)
	if i < 0 {
		return nil, nil, fmt.Errorf("the pod network uses %[1]s, but the node has no %[1]s address; give it one", family)
	}
	want := net.IP(nodeIPs[i].AsSlice())
	links, err := net.Interfaces()
	if err != nil {
		return nil, nil, err
	}
	for _, link := range links {
		addrs, err := link.Addrs()
		if err != nil {
			return nil, nil, err
		}
		for _, addr := range addrs {
			if held, ok := addr.(*net.IPNet); ok && held.IP.Equal(want) {
				return &link, want, nil
			}
		}
	}
	return nil, nil, fmt.Errorf("no link has the node's address %s", want)
}

// devices names the devices that cfg calls for.
func devices(cfg *subnet.Config) ([]string, error) {
	settings := struct {
		VNI  int
		Mode string
	}{VNI: 1, Mode: "separate"}
	if err := json.Unmarshal(cfg.Backend, &settings); err != nil {
		return nil, fmt.Errorf("reading the backend's settings: %w", err)
	}
	var v4, v6 string
	switch {
	case cfg.BackendType == backendVXLAN:
		v4, v6 = fmt.Sprint("flannel.", settings.VNI), fmt.Sprint("flannel-v6.", settings.VNI)
	case cfg.BackendType == backendWireguard && settings.Mode == "separate":
		v4, v6 = "flannel-wg", "flannel-wg-v6"
	case cfg.BackendType == backendWireguard:
		return []string{"flannel-wg"}, nil
	default:
		return nil, nil
	}
	var names []string
	if cfg.EnableIPv4 {
		names = append(names, v4)
	}
	if cfg.EnableIPv6 {
		names = append(names, v6)
	}
	return names, nil
}

// podMTU lowers the backend's figure to what its devices really carry. Flannel
// allows for an outer IPv4 header even where VXLAN runs over IPv6.
func podMTU(cfg *subnet.Config, mtu int) (int, error) {
	names, err := devices(cfg)
	if err != nil {
		return 0, err
	}
	for _, name := range names {
		link, err := net.InterfaceByName(name)
		if err != nil {
			return 0, fmt.Errorf("%s: %w", name, err)
		}
		mtu = min(mtu, link.MTU)
	}
	return mtu, nil
}

// removeLeftovers removes other backends' devices and routes. Those routes are
// more specific than wireguard's one, so they would carry traffic in the clear.
func removeLeftovers(cfg *subnet.Config) error {
	wanted, err := devices(cfg)
	if err != nil {
		return err
	}
	links, err := net.Interfaces()
	if err != nil {
		return err
	}
	var kept []int
	for _, link := range links {
		if slices.Contains(wanted, link.Name) {
			kept = append(kept, link.Index)
		} else if anyDevice.MatchString(link.Name) {
			if err := netlink.LinkDel(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: link.Index}}); err != nil {
				return fmt.Errorf("%s: %w", link.Name, err)
			}
		}
	}
	if cfg.BackendType == backendHostGW {
		return nil
	}
	return removeDirectRoutes(cfg, kept)
}

func removeDirectRoutes(cfg *subnet.Config, overlayLinks []int) error {
	routes, err := netlink.RouteList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return err
	}
	for _, route := range routes {
		if route.Gw != nil && !slices.Contains(overlayLinks, route.LinkIndex) && isNodeRange(cfg, route.Dst) {
			if err := netlink.RouteDel(&route); err != nil {
				return fmt.Errorf("the route to %s: %w", route.Dst, err)
			}
		}
	}
	return nil
}

// isNodeRange reports whether dst is a proper part of the pod network.
func isNodeRange(cfg *subnet.Config, dst *net.IPNet) bool {
	if dst == nil {
		return false
	}
	bits, _ := dst.Mask.Size()
	if dst.IP.To4() != nil {
		return cfg.EnableIPv4 && cfg.Network.ToIPNet().Contains(dst.IP) && uint(bits) > cfg.Network.PrefixLen
	}
	return cfg.EnableIPv6 && cfg.IPv6Network.ToIPNet().Contains(dst.IP) && uint(bits) > cfg.IPv6Network.PrefixLen
}
