package network

import (
	"context"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
)

// podLinks begin the names of the links that flannel and the common plugins make.
var podLinks = []string{"cni", "flannel", "cilium_", "kube-", "nodelocaldns", "tunl", "vxlan.calico"}

func addressController() graph.Controller {
	const groups = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR | unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_ROUTE
	return graph.Controller{
		Name:      "addresses",
		Inputs:    graph.Kinds{resources.Settings, resources.ClaimCode, resources.Locked, resources.LinksApplied},
		Outputs:   graph.Kinds{resources.Addresses},
		Reconcile: watching(groups, publishAddresses),
	}
}

func publishAddresses(_ context.Context, tx *graph.Tx) error {
	// Until it is known that no config is coming, a guess could differ from the
	// address that the services run with, and so restart them.
	settings, err := resources.Settings.Need(tx)
	_, locked := resources.Locked.Get(tx)
	if _, blank := resources.ClaimCode.Get(tx); err != nil && !blank && !locked {
		return err
	}
	// Until then the kernel may have an address from DHCP that is about to go.
	if applied, _ := resources.LinksApplied.Get(tx); len(settings.Spec.Links) > 0 && applied != settings.Generation {
		return wait.For("%s", resources.LinksApplied.Awaited)
	}
	found, err := candidates()
	if err != nil {
		return err
	}
	set, err := choose(found, settings.Network, settings.Spec.Address)
	if err != nil {
		resources.Addresses.Delete(tx)
		return err
	}
	if len(settings.Spec.Links) > 0 {
		if set.Uplink, err = uplink(found, set.Node[0]); err != nil {
			return err
		}
	}
	resources.Addresses.Set(tx, set)
	return nil
}

// uplink describes the link that has addr, which is one of found.
func uplink(found []candidate, addr netip.Addr) (string, error) {
	link, err := netlink.LinkByIndex(found[slices.IndexFunc(found, func(c candidate) bool { return c.addr == addr })].link)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%s, index %d, MTU %d", link.Attrs().Name, link.Attrs().Index, link.Attrs().MTU), nil
}

func candidates() ([]candidate, error) {
	links, err := netlink.LinkList()
	if err != nil {
		return nil, err
	}
	usable := map[int]bool{}
	for _, link := range links {
		attrs := link.Attrs()
		usable[attrs.Index] = attrs.RawFlags&(unix.IFF_UP|unix.IFF_LOOPBACK) == unix.IFF_UP &&
			!slices.ContainsFunc(podLinks, func(prefix string) bool { return strings.HasPrefix(attrs.Name, prefix) })
	}
	var found []candidate
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		metrics, err := defaultRoutes(family)
		if err != nil {
			return nil, err
		}
		addrs, err := netlink.AddrList(nil, family)
		if err != nil {
			return nil, err
		}
		for _, addr := range addrs {
			if !usable[addr.LinkIndex] || floats(addr) || addr.Flags&(unix.IFA_F_TENTATIVE|unix.IFA_F_DADFAILED) != 0 {
				continue
			}
			metric, routed := metrics[addr.LinkIndex]
			if !routed {
				metric = math.MaxInt
			}
			ones, bits := addr.Mask.Size()
			// The flag for a secondary IPv4 address is also that for a temporary IPv6 one.
			minor := addr.Flags&(unix.IFA_F_SECONDARY|unix.IFA_F_DEPRECATED) != 0 || ones == bits
			found = append(found, candidate{addr: toAddr(addr.IP), link: addr.LinkIndex, metric: metric, minor: minor})
		}
	}
	return found, nil
}

// defaultRoutes maps each link that has a default route to its lowest metric.
func defaultRoutes(family int) (map[int]int, error) {
	routes, err := netlink.RouteList(nil, family)
	metrics := map[int]int{}
	for _, route := range routes {
		if route.Dst != nil {
			if ones, _ := route.Dst.Mask.Size(); ones > 0 {
				continue
			}
		}
		via := []int{route.LinkIndex}
		for _, hop := range route.MultiPath {
			via = append(via, hop.LinkIndex)
		}
		for _, link := range via {
			if old, ok := metrics[link]; !ok || route.Priority < old {
				metrics[link] = route.Priority
			}
		}
	}
	return metrics, err
}
