package resolver

import (
	"net"
	"testing"

	"github.com/miekg/dns"
)

func TestAnswers(t *testing.T) {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = socket.Close() }()
	upstream := dns.Server{PacketConn: socket, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, question *dns.Msg) {
		_ = w.WriteMsg(new(dns.Msg).SetReply(question))
	})}
	go func() { _ = upstream.ActivateAndServe() }()

	using := func(servers ...string) Resolver { return Resolver{Upstreams: func() []string { return servers }} }
	for name, c := range map[string]struct {
		resolver Resolver
		want     int
	}{
		"isolated":        {New(true), dns.RcodeNameError},
		"no server":       {using(), dns.RcodeServerFailure},
		"first is broken": {using("127.0.0.1:-1", socket.LocalAddr().String()), dns.RcodeSuccess},
	} {
		question := new(dns.Msg).SetQuestion("example.test.", dns.TypeA)
		if answer := c.resolver.answer(t.Context(), "udp", question); answer.Rcode != c.want || answer.Id != question.Id {
			t.Errorf("%s: the answer is %v", name, answer)
		}
	}
}
