package examine

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/keelson-os/keelson/internal/cluster/outside"
	doctorv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/doctor/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const (
	dnsPort = "53"
	// resend is how soon a question counts as lost.
	resend = 400 * time.Millisecond
)

// askNameserver asks for localhost, which a server answers by itself. Any other
// name could send it to a world that an air-gapped network does not have.
func askNameserver(ctx context.Context, address, port string) doctorv1.Outcome {
	question, err := (&dnsmessage.Message{
		Header:    dnsmessage.Header{ID: uint16(time.Now().UnixNano()), RecursionDesired: true},
		Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName("localhost."), Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET}},
	}).Pack()
	if err != nil {
		return outcome(err)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "udp", net.JoinHostPort(address, port))
	if err != nil {
		return outcome(err)
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	for {
		err := exchange(conn, question)
		if err != nil && ctx.Err() != nil {
			return doctorv1.Outcome_OUTCOME_TIMED_OUT
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return outcome(err)
		}
	}
}

func exchange(conn net.Conn, question []byte) error {
	if _, err := conn.Write(question); err != nil {
		return err
	}
	if err := conn.SetReadDeadline(time.Now().Add(resend)); err != nil {
		return err
	}
	answer := make([]byte, 512)
	n, err := conn.Read(answer)
	if err != nil {
		return err
	}
	header, err := new(dnsmessage.Parser).Start(answer[:n])
	if err == nil && !header.Response {
		return errors.New("not an answer")
	}
	return err
}

// namesIn lists the host names that the config has this node resolve.
func namesIn(cfg *document.Config) (lookups []*doctorv1.Lookup) {
	add := func(setting, hostPort string) {
		name := (&url.URL{Host: hostPort}).Hostname()
		_, errWhole := netip.ParseAddr(hostPort)
		if _, err := netip.ParseAddr(name); err != nil && errWhole != nil && name != "" {
			lookups = append(lookups, &doctorv1.Lookup{Setting: setting, Name: name})
		}
	}
	settings := cfg.Settings
	for _, server := range settings.Servers {
		if server.Name != settings.Node {
			add("nodes."+server.Name+".address", server.Address)
		}
	}
	if settings.Spec.Time.Sync != config.SyncOff {
		for _, server := range settings.Spec.Time.Servers {
			add("time.servers", server)
		}
	}
	if proxy, err := url.Parse(settings.Spec.Proxy.URL); err == nil {
		add("proxy.url", proxy.Host)
	}
	if store, err := url.Parse(settings.Backup.S3.Endpoint); err == nil && !proxied(cfg, store) {
		add("backup.s3.endpoint", store.Host)
	}
	return lookups
}

func proxied(cfg *document.Config, target *url.URL) bool {
	proxy, _ := outside.Proxy(cfg)(&http.Request{URL: target}) // A proxy.url that is none is a fault of its own.
	return proxy != nil
}

func lookUp(ctx context.Context, name string) doctorv1.Outcome {
	_, err := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	if failure, ok := errors.AsType[*net.DNSError](err); ok && failure.IsTimeout {
		return doctorv1.Outcome_OUTCOME_TIMED_OUT
	}
	return outcome(err)
}
