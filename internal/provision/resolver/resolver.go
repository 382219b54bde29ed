// Package resolver is the nameserver on a local cluster's gateway. It passes
// questions to the host's nameservers, or answers that no name exists.
package resolver

import (
	"context"
	"log/slog"
	"net"

	"github.com/miekg/dns"
)

// Port is where a gateway serves DNS.
const Port = 53

// Resolver answers the nodes. The zero value is isolated, and sends nothing.
type Resolver struct {
	// Upstreams returns the host and port of each server to ask, in order.
	Upstreams func() []string
}

// New returns the resolver for a cluster.
func New(isolated bool) Resolver {
	if isolated {
		return Resolver{}
	}
	return Resolver{Upstreams: hostNameservers}
}

// hostNameservers reads the file every time, as a laptop moves between networks.
func hostNameservers() []string {
	conf, err := dns.ClientConfigFromFile("/etc/resolv.conf")
	if err != nil {
		return nil
	}
	servers := make([]string, len(conf.Servers))
	for i, server := range conf.Servers {
		servers[i] = net.JoinHostPort(server, conf.Port)
	}
	return servers
}

// Serve answers on both sockets in the background, and closes them when ctx ends.
func (r Resolver) Serve(ctx context.Context, udp net.PacketConn, tcp net.Listener) {
	context.AfterFunc(ctx, func() { _, _ = udp.Close(), tcp.Close() })
	for _, server := range []*dns.Server{{PacketConn: udp}, {Listener: tcp}} {
		server.Handler = dns.HandlerFunc(func(w dns.ResponseWriter, question *dns.Msg) {
			// A client that misses its answer asks again.
			_ = w.WriteMsg(r.answer(ctx, w.LocalAddr().Network(), question))
		})
		go func() {
			if err := server.ActivateAndServe(); ctx.Err() == nil {
				slog.Error("the nameserver stopped", "error", err)
			}
		}()
	}
}

func (r Resolver) answer(ctx context.Context, network string, question *dns.Msg) *dns.Msg {
	code := dns.RcodeNameError
	if r.Upstreams != nil {
		code = dns.RcodeServerFailure
		client := dns.Client{Net: network}
		for _, server := range r.Upstreams() {
			if answer, _, err := client.ExchangeContext(ctx, question, server); err == nil {
				// Without it, an answer that just fitted would grow past the client's limit.
				answer.Compress = true
				return answer
			}
		}
	}
	answer := new(dns.Msg).SetRcode(question, code)
	answer.RecursionAvailable = true
	return answer
}
