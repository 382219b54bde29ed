package examine

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"strconv"
	"syscall"

	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/internal/machined/resources"
	doctorv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/doctor/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// toServers lists the ports of other servers that a node with these settings uses.
func toServers(settings document.Settings, servers []resources.Server) (all []*doctorv1.Connection) {
	own := settings.Spec.Roles
	for _, s := range servers {
		for _, use := range []struct {
			port uint32
			used bool
		}{
			{client.Port, true},
			{resources.EtcdPeerPort, s.Roles.Has(config.RoleEtcd) && own.Has(config.RoleEtcd)},
			{resources.EtcdClientPort, s.Roles.Has(config.RoleEtcd) && own.Server() && !settings.Network.TunnelEtcd},
			{resources.APIServerPort, s.Roles.Has(config.RoleControlPlane) && own.Kubelet()},
		} {
			if use.used && s.Name != settings.Node {
				all = append(all, &doctorv1.Connection{Node: s.Name, Address: s.Address.String(), Port: use.port})
			}
		}
	}
	return all
}

// toKubelets lists what an apiserver without a tunnel dials. It takes the other kubelets' port to be its own kubelet's.
func toKubelets(settings document.Settings, records map[string]resources.Record, port int) []*doctorv1.Connection {
	if settings.Network.Tunnel != config.TunnelDisabled || !settings.Spec.Roles.Has(config.RoleControlPlane) || port == 0 {
		return nil
	}
	return describe(records, func(name string, r resources.Record) *doctorv1.Connection {
		if name == settings.Node || !r.Roles.Kubelet() || len(r.Addresses) == 0 {
			return nil
		}
		return &doctorv1.Connection{Node: name, Address: r.Addresses[0].String(), Port: uint32(port)}
	})
}

// overlay returns the node's end of the VXLAN network, and the machine APIs at the
// other nodes' ends. UDP gives no answer, so a connection through it stands in for one.
func overlay(settings document.Settings) (own string, peers []*doctorv1.Connection) {
	network := settings.Network
	if network.CNI != config.CNIVXLAN || len(network.PodCIDR) == 0 {
		return "", nil
	}
	pods, name, family := network.PodCIDR[0], "flannel.1", netlink.FAMILY_V4
	if pods.Addr().Is6() {
		name, family = "flannel-v6.1", netlink.FAMILY_V6
	}
	link, err := netlink.LinkByName(name)
	if err != nil {
		return "", nil
	}
	inPods := (&net.IPNet{IP: pods.Addr().AsSlice(), Mask: net.CIDRMask(pods.Bits(), pods.Addr().BitLen())}).Contains
	// What cannot be listed is not probed.
	addresses, _ := netlink.AddrList(link, family)
	for _, address := range addresses {
		if inPods(address.IP) {
			own = address.IP.String()
		}
	}
	routes, _ := netlink.RouteList(link, family)
	for _, route := range routes {
		if inPods(route.Gw) {
			peers = append(peers, &doctorv1.Connection{Address: route.Gw.String(), Port: client.Port})
		}
	}
	return own, peers
}

func connect(ctx context.Context, address string, port uint32) doctorv1.Outcome {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(address, strconv.Itoa(int(port))))
	if err == nil {
		_ = conn.Close() // Nothing was sent on it.
	}
	return outcome(err)
}

// outcome keeps the words of errors on the node, as they may quote a proxy's password or a server's text.
func outcome(err error) doctorv1.Outcome {
	_, unresolved := errors.AsType[*net.DNSError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	errno, _ := errors.AsType[syscall.Errno](err)
	late, _ := errors.AsType[net.Error](err)
	switch {
	case err == nil:
		return doctorv1.Outcome_OUTCOME_ANSWERED
	case unresolved:
		return doctorv1.Outcome_OUTCOME_UNRESOLVED
	case untrusted:
		return doctorv1.Outcome_OUTCOME_UNTRUSTED
	case late != nil && late.Timeout():
		return doctorv1.Outcome_OUTCOME_TIMED_OUT
	}
	return cmp.Or(errnoOutcomes[errno], doctorv1.Outcome_OUTCOME_BAD_ANSWER)
}

var errnoOutcomes = map[syscall.Errno]doctorv1.Outcome{
	syscall.ECONNREFUSED:  doctorv1.Outcome_OUTCOME_REFUSED,
	syscall.EACCES:        doctorv1.Outcome_OUTCOME_REFUSED,
	syscall.EPERM:         doctorv1.Outcome_OUTCOME_REFUSED,
	syscall.EHOSTUNREACH:  doctorv1.Outcome_OUTCOME_NO_ROUTE,
	syscall.ENETUNREACH:   doctorv1.Outcome_OUTCOME_NO_ROUTE,
	syscall.EADDRNOTAVAIL: doctorv1.Outcome_OUTCOME_NO_ROUTE,
}
