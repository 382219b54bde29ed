package cni

import (
	"bytes"
	"context"
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const nftTimeout = 30 * time.Second

func removeProxy(ctx context.Context) error {
	return removeTables(ctx, "ip kube-proxy", "ip6 kube-proxy")
}

// removeFlannel takes the bridge too, whose route would clash with the next network's.
func removeFlannel(ctx context.Context, pods config.CIDRs) error {
	links, err := netlink.LinkList()
	if err != nil {
		return err
	}
	for _, link := range links {
		if name := link.Attrs().Name; name == "cni0" || strings.HasPrefix(name, "flannel") {
			if err := netlink.LinkDel(link); err != nil {
				return fmt.Errorf("removing %s: %w", name, err)
			}
		}
	}
	if err := removeRoutes(pods); err != nil {
		return err
	}
	return removeTables(ctx, "ip flannel-ipv4", "ip6 flannel-ipv6")
}

// removeRoutes removes host-gw's routes to other nodes' ranges.
func removeRoutes(pods config.CIDRs) error {
	routes, err := netlink.RouteList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return err
	}
	for _, route := range routes {
		dst, err := netip.ParsePrefix(route.Dst.String())
		if err != nil || route.Gw == nil {
			continue
		}
		if slices.ContainsFunc(pods, func(all netip.Prefix) bool { return all.Contains(dst.Addr()) && dst.Bits() > all.Bits() }) {
			if err := netlink.RouteDel(&route); err != nil {
				return fmt.Errorf("removing the route to %s: %w", dst, err)
			}
		}
	}
	return nil
}

func removeTables(ctx context.Context, tables ...string) error {
	ctx, cancel := context.WithTimeout(ctx, nftTimeout)
	defer cancel()
	var script bytes.Buffer
	for _, table := range tables {
		// Adding it first makes the deletion succeed whether or not it was there.
		fmt.Fprintf(&script, "add table %[1]s\ndelete table %[1]s\n", table)
	}
	nft := exec.CommandContext(ctx, "nft", "-f", "-")
	nft.Stdin = &script
	if out, err := nft.CombinedOutput(); err != nil {
		return fmt.Errorf("removing the nftables tables %s: %w: %s", strings.Join(tables, " and "), err, bytes.TrimSpace(out))
	}
	return nil
}
