package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv6"
	"github.com/insomniacslk/dhcp/dhcpv6/nclient6"
	"github.com/insomniacslk/dhcp/iana"
)

// onlyIAID names the one address that a link asks for.
var onlyIAID = [4]byte{0, 0, 0, 1}

// multicast6 exchanges DHCPv6 over the link. As with DHCPv4, a renewal goes to all servers.
func multicast6(link string) exchange {
	return func(ctx context.Context, held netip.Addr, asked time.Duration) (*lease, error) {
		conn, err := nclient6.New(link, nclient6.WithTimeout(time.Second), nclient6.WithRetry(3))
		if err != nil {
			return nil, err
		}
		defer func() { _ = conn.Close() }()
		servers := &net.UDPAddr{IP: dhcpv6.AllDHCPRelayAgentsAndServers, Port: dhcpv6.DefaultServerPort, Zone: link}
		ask := func(kind, answer dhcpv6.MessageType, addr netip.Addr, more ...dhcpv6.Modifier) (*dhcpv6.Message, error) {
			request, err := request6(kind, conn.InterfaceAddr(), addr, more...)
			if err != nil {
				return nil, err
			}
			return conn.SendAndRead(ctx, servers, request, func(m *dhcpv6.Message) bool {
				// A server with no address to offer must not keep another from being heard.
				return m.MessageType == answer && m.Options.ServerID() != nil && (kind != dhcpv6.MessageTypeSolicit || granted6(m) != nil)
			})
		}
		var reply *dhcpv6.Message
		if held.IsValid() {
			reply, err = ask(dhcpv6.MessageTypeRebind, dhcpv6.MessageTypeReply, held)
		} else if reply, err = ask(dhcpv6.MessageTypeSolicit, dhcpv6.MessageTypeAdvertise, held); err == nil {
			reply, err = ask(dhcpv6.MessageTypeRequest, dhcpv6.MessageTypeReply, toAddr(granted6(reply).IPv6Addr), dhcpv6.WithServerID(reply.Options.ServerID()))
		}
		if err != nil {
			return nil, err
		}
		return parseLease6(reply, asked)
	}
}

// request6 names the client by its MAC address alone, so that it is the same after a reboot or a wipe.
func request6(kind dhcpv6.MessageType, mac net.HardwareAddr, addr netip.Addr, more ...dhcpv6.Modifier) (*dhcpv6.Message, error) {
	wanted := &dhcpv6.OptIANA{IaId: onlyIAID}
	if addr.IsValid() {
		wanted.Options.Add(&dhcpv6.OptIAAddress{IPv6Addr: addr.AsSlice()})
	}
	request, err := dhcpv6.NewMessage(append(more,
		dhcpv6.WithClientID(&dhcpv6.DUIDLL{HWType: iana.HWTypeEthernet, LinkLayerAddr: mac}),
		dhcpv6.WithOption(wanted), dhcpv6.WithOption(dhcpv6.OptElapsedTime(0)),
		dhcpv6.WithRequestedOptions(dhcpv6.OptionDNSRecursiveNameServer, dhcpv6.OptionDomainSearchList))...)
	if err == nil {
		request.MessageType = kind
	}
	return request, err
}

// granted6 returns the first usable address of an answer, or nil.
func granted6(answer *dhcpv6.Message) *dhcpv6.OptIAAddress {
	ia := answer.Options.OneIANA()
	if ia == nil {
		return nil
	}
	for _, offered := range ia.Options.Addresses() {
		if addr := toAddr(offered.IPv6Addr); offered.ValidLifetime > 0 && addr.Is6() && addr.IsGlobalUnicast() {
			return offered
		}
	}
	return nil
}

func parseLease6(reply *dhcpv6.Message, asked time.Duration) (*lease, error) {
	granted := granted6(reply)
	// Only an answer about the address itself ends a lease. A server may just be failing.
	switch status := reply.Options.Status(); {
	case status != nil && status.StatusCode != iana.StatusSuccess:
		return nil, fmt.Errorf("the DHCPv6 server answered %s", status.StatusCode)
	case reply.Options.OneIANA() == nil:
		return nil, errors.New("the DHCPv6 server gave no address")
	case granted == nil:
		return nil, errRefused
	}
	// The subnet, like the routes, comes in router advertisements.
	c := leaseConfig{Address: netip.PrefixFrom(toAddr(granted.IPv6Addr), 128)}
	for _, ip := range reply.Options.DNS() {
		if server := toAddr(ip); server.IsGlobalUnicast() {
			c.Nameservers = append(c.Nameservers, server)
		}
	}
	if search := reply.Options.DomainSearchList(); search != nil {
		c.Search = slices.DeleteFunc(slices.Clone(search.Labels), func(name string) bool { return !domainName.MatchString(name) })
	}
	length, renew := max(granted.ValidLifetime, minLease), reply.Options.OneIANA().T1
	if renew <= 0 || renew >= length {
		renew = length / 2
	}
	return &lease{Version: leaseVersion, Config: c, Renew: asked + renew, Expiry: asked + length}, nil
}
