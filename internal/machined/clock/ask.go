package clock

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/keelson-os/keelson/internal/ntp"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// defaultServer is anycast, and open to all. The NTP Pool asks not to be a product's default.
const defaultServer = "time.cloudflare.com"

const (
	lookupTimeout = 10 * time.Second
	answerTimeout = 2 * time.Second
	// perFamily bounds how many of a name's IPv4 and IPv6 addresses are asked.
	perFamily = 4
)

var (
	errNoName   = errors.New("is a name that does not resolve")
	errNoRoute  = errors.New("is on no network that the node reaches")
	errTooEarly = errors.New("gives a date before this image was built")
)

// sources returns the servers to ask, and who named them.
func sources(configured config.Time, offered []netip.Addr) (servers []string, from string) {
	switch {
	case configured.Sync == config.SyncOff:
		return nil, ""
	case len(configured.Servers) > 0:
		return configured.Servers, "config"
	case len(offered) == 0:
		return []string{defaultServer}, "default"
	}
	for _, server := range offered[:min(len(offered), config.MaxTimeServers)] {
		servers = append(servers, server.String())
	}
	return servers, "dhcp"
}

// asker queries servers.
type asker struct {
	lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)
	port   uint16
	built  time.Time
}

// outcome is what came of asking some servers, once each.
type outcome struct {
	answers []answer
	// failures are sentences, which stay the same for as long as their cause does.
	failures []error
}

func (o outcome) trouble() string {
	words := make([]string, len(o.failures))
	for i, err := range o.failures {
		words[i] = err.Error()
	}
	return strings.Join(words, ", ")
}

// each runs do for all items at once, and joins the outcomes in their order.
func each[T any](items []T, do func(T) outcome) (all outcome) {
	parts := make([]outcome, len(items))
	var running sync.WaitGroup
	for i, item := range items {
		running.Go(func() { parts[i] = do(item) })
	}
	running.Wait()
	for _, part := range parts {
		all.answers, all.failures = append(all.answers, part.answers...), append(all.failures, part.failures...)
	}
	return all
}

func (a asker) ask(ctx context.Context, servers []string) outcome {
	return each(servers, func(server string) outcome {
		addresses := a.resolve(ctx, server)
		o := each(addresses, func(address netip.AddrPort) outcome {
			sample, err := a.query(ctx, address)
			if err != nil {
				return outcome{failures: []error{err}}
			}
			return outcome{answers: []answer{{sample, server}}}
		})
		if len(o.answers) > 0 {
			return outcome{answers: o.answers}
		}
		return outcome{failures: []error{fmt.Errorf("%s %w", server, mostTelling(o.failures))}}
	})
}

// mostTelling picks one reason for a server, from those of its addresses.
func mostTelling(failures []error) error {
	for _, reason := range []error{errTooEarly, ntp.ErrRefused, ntp.ErrUnsynced, ntp.ErrGarbled, ntp.ErrSilent, errNoRoute} {
		if slices.Contains(failures, reason) {
			return reason
		}
	}
	return errNoName
}

func (a asker) resolve(ctx context.Context, server string) (addresses []netip.AddrPort) {
	host, port := server, a.port
	if name, text, err := net.SplitHostPort(server); err == nil {
		number, _ := strconv.ParseUint(text, 10, 16) // The config was checked.
		host, port = name, uint16(number)
	}
	if ip, err := netip.ParseAddr(host); err == nil {
		return []netip.AddrPort{netip.AddrPortFrom(ip, port)}
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	found, _ := a.lookup(ctx, "ip", host) // No addresses say as much.
	taken := map[bool]int{}
	for _, ip := range found {
		ip = ip.Unmap()
		if taken[ip.Is4()]++; taken[ip.Is4()] <= perFamily {
			addresses = append(addresses, netip.AddrPortFrom(ip, port))
		}
	}
	return addresses
}

func (a asker) query(ctx context.Context, address netip.AddrPort) (ntp.Sample, error) {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(address))
	if err != nil {
		return ntp.Sample{}, errNoRoute
	}
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	sample, err := ntp.Query(ctx, conn, a.built)
	// A router that has lost power often serves 1970 as if it were sure of it.
	if err == nil && sample.Time.Before(a.built) {
		return sample, errTooEarly
	}
	return sample, err
}
