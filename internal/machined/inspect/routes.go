package inspect

import (
	"context"
	"errors"
	"net"
	"strconv"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
)

// routeTypes are in the order of the kernel's numbers.
var routeTypes = []string{"", "unicast", "local", "broadcast", "anycast", "multicast", "blackhole", "unreachable", "prohibit", "throw"}

// Routes implements inspectv1.InspectServiceServer.
func (s *Server) Routes(context.Context, *inspectv1.RoutesRequest) (*inspectv1.RoutesResponse, error) {
	links, err := net.Interfaces()
	if err != nil {
		return nil, cannot("list the links", err)
	}
	names := map[int]string{}
	for _, link := range links {
		names[link.Index] = text(link.Name)
	}
	reply := &inspectv1.RoutesResponse{}
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		routes, err := netlink.RouteListFiltered(family, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
		// Pods that come and go interrupt the list, which is then as good as any other snapshot.
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return nil, cannot("list the routes", err)
		}
		for _, route := range routes {
			reply.Routes = append(reply.Routes, describeRoute(route, names)...)
		}
	}
	return reply, nil
}

func describeRoute(route netlink.Route, links map[int]string) (ways []*inspectv1.Route) {
	hops := route.MultiPath
	if len(hops) == 0 {
		hops = []*netlink.NexthopInfo{{LinkIndex: route.LinkIndex, Gw: route.Gw, Via: route.Via}}
	}
	table := strconv.Itoa(route.Table)
	switch route.Table {
	case unix.RT_TABLE_MAIN:
		table = "main"
	case unix.RT_TABLE_LOCAL:
		table = "local"
	}
	for _, hop := range hops {
		gateway := hop.Gw
		if via, ok := hop.Via.(*netlink.Via); ok {
			gateway = via.Addr
		}
		ways = append(ways, &inspectv1.Route{
			Destination: route.Dst.String(), Gateway: address(gateway), Link: links[hop.LinkIndex], Source: address(route.Src),
			Metric: uint32(route.Priority), Table: table, Type: nameOf(routeTypes, route.Type), Protocol: route.Protocol.String(),
		})
	}
	return ways
}

func address(ip net.IP) string {
	if ip == nil {
		return ""
	}
	return ip.String()
}
