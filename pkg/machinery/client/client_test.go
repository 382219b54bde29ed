package client_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

var (
	code  = identity.DeriveClaimCode([]byte("seed"), "cp1")
	blank = must(identity.BlankCertificate(code))
	cp1   = nodeCertificate(machineCA, "id1", "cp1", config.RoleControlPlane)
	w1    = nodeCertificate(machineCA, "id1", "w1", config.RoleWorker)
)

func dial(t *testing.T, addr string, creds client.Credentials, opts ...client.Option) *client.Client {
	t.Helper()
	c, err := client.Dial(t.Context(), addr, creds, opts...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func wantSeenAs(t *testing.T, c *client.Client, kind identity.Kind) {
	t.Helper()
	if got, err := c.Status(t.Context(), &machinev1.StatusRequest{}); err != nil || got.GetName() != string(kind) {
		t.Errorf("want %s, got %q, %v", kind, got.GetName(), err)
	}
}

func wantError(t *testing.T, err, reason error, words string) {
	t.Helper()
	if !errors.Is(err, reason) || !strings.Contains(err.Error(), words) {
		t.Errorf("want %v with %q, got %v", reason, words, err)
	}
}

func TestDialReachesTheRightNode(t *testing.T) {
	wantSeenAs(t, dial(t, serve(t, blank, nil).addr, client.AsClaimant(code)), identity.KindClaimant)
	addr := serve(t, cp1, nil).addr
	for _, node := range []string{"cp1", ""} {
		wantSeenAs(t, dial(t, addr, asPerson(node)), identity.KindPerson)
		wantSeenAs(t, dial(t, addr, asWorker(node)), identity.KindNode)
	}
}

func TestDialShowsNothingToTheWrongNode(t *testing.T) {
	keyless := func(cert tls.Certificate) tls.Certificate {
		return tls.Certificate{Certificate: cert.Certificate, PrivateKey: newKey(9)}
	}
	for name, test := range map[string]struct {
		server tls.Certificate
		creds  client.Credentials
		reason error
		words  string
	}{
		"wrong claim code":        {blank, client.AsClaimant(identity.NewClaimCode()), client.ErrWrongClaimCode, "console"},
		"claimed already":         {cp1, client.AsClaimant(code), client.ErrClaimed, `"cp1"`},
		"blank":                   {blank, asPerson("cp1"), client.ErrBlank, "--claim"},
		"other cluster":           {nodeCertificate(machineCA, "id2", "cp1", config.RoleEtcd), asPerson("cp1"), client.ErrOtherCluster, "another cluster"},
		"other CA":                {nodeCertificate(newKey(9), "id1", "cp1", config.RoleEtcd), asWorker("cp1"), client.ErrOtherCluster, "machineCAs"},
		"other node":              {w1, asPerson("cp1"), client.ErrOtherNode, "w1 answers there, not cp1"},
		"a worker for a server":   {w1, asWorker(""), client.ErrOtherNode, "no etcd or control-plane node"},
		"a person for a node":     {must(identity.PersonCertificate(person, "id1")), asPerson(""), client.ErrUnreachable, "not a Keelson node"},
		"a claimant for a node":   {must(identity.ClaimantCertificate(code)), client.AsClaimant(code), client.ErrUnreachable, "not a Keelson node"},
		"a node without its key":  {keyless(cp1), asPerson("cp1"), client.ErrUnreachable, "handshake failed"},
		"a blank without its key": {keyless(blank), client.AsClaimant(code), client.ErrUnreachable, "handshake failed"},
		"no credentials":          {cp1, client.Credentials{}, client.ErrUnreachable, "not a Keelson node"},
	} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, test.server, nil)
			_, err := client.Dial(t.Context(), s.addr, test.creds)
			wantError(t, err, test.reason, test.words)
			if s.handshakes.Load() != 0 {
				t.Error("the client proved itself to the wrong node")
			}
		})
	}
}

func TestDialWhereNoNodeAnswers(t *testing.T) {
	listener := listen()
	addr := listener.Addr().String()
	go func() {
		conn := must(listener.Accept())
		_, _ = io.WriteString(conn, "SSH-2.0-other\r\n")
		_, _ = io.Copy(io.Discard, conn)
		_ = conn.Close()
	}()
	_, err := client.Dial(t.Context(), addr, asPerson(""))
	wantError(t, err, client.ErrUnreachable, "not a Keelson node")

	// Nothing accepts any more, so only the deadline ends this attempt.
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = client.Dial(ctx, addr, asPerson(""))
	wantError(t, err, client.ErrUnreachable, "timed out")

	_ = listener.Close()
	_, err = client.Dial(t.Context(), addr, asPerson(""))
	wantError(t, err, client.ErrUnreachable, "connection refused")
}

func TestTheDefaultPortIsAdded(t *testing.T) {
	for addr, want := range map[string]string{"cp1": "cp1:9345", "::1": "[::1]:9345", "[::1]": "[::1]:9345", "[::1]:7": "[::1]:7"} {
		_, err := client.Dial(t.Context(), addr, asPerson(""), client.WithDialer(func(_ context.Context, got string) (net.Conn, error) {
			return nil, errors.New("dialled " + got)
		}))
		wantError(t, err, client.ErrUnreachable, "dialled "+want)
	}
}

func TestAReconnectionChecksTheNodeAgain(t *testing.T) {
	first, second := serve(t, cp1, nil), serve(t, w1, nil)
	var target atomic.Pointer[server]
	target.Store(first)
	c := dial(t, "cp1", asPerson("cp1"), client.WithDialer(func(context.Context, string) (net.Conn, error) {
		return net.Dial("tcp", target.Load().addr)
	}))
	target.Store(second)
	first.stop()
	c.Conn().WaitForStateChange(t.Context(), connectivity.Ready)
	_, err := c.Status(t.Context(), &machinev1.StatusRequest{})
	if got := client.Message(err); !strings.HasPrefix(got, "node w1 answers there, not cp1") {
		t.Errorf("got %q", got)
	}
}

func TestDialNodeThroughAnother(t *testing.T) {
	worker := serve(t, w1, nil)
	relay := dial(t, serve(t, cp1, map[string]string{"w1": worker.addr, "w2": worker.addr}).addr, asPerson("cp1"))
	through := func(node string) client.Option {
		return client.WithDialer(func(ctx context.Context, _ string) (net.Conn, error) { return relay.DialNode(ctx, node) })
	}
	wantSeenAs(t, dial(t, "w1", asPerson("w1"), through("w1")), identity.KindPerson)
	_, err := client.Dial(t.Context(), "w2", asPerson("w2"), through("w2"))
	wantError(t, err, client.ErrOtherNode, "w1 answers there")
	_, err = client.Dial(t.Context(), "w3", asPerson("w3"), through("w3"))
	wantError(t, err, client.ErrUnreachable, "(that node has no tunnel)")
}

func TestMessage(t *testing.T) {
	for want, err := range map[string]error{
		"cp1: not reset: it is a member":         fmt.Errorf("cp1: %w", status.Error(codes.FailedPrecondition, "not reset: it is a member")),
		"draining w1: context deadline exceeded": status.Error(codes.Unavailable, "draining w1: context deadline exceeded"),
		"the connection to the node was lost":    status.Error(codes.Unavailable, "error reading from server: EOF"),
		"the node did not answer in time":        status.Error(codes.DeadlineExceeded, "context deadline exceeded"),
		"the node's release does not have":       status.Error(codes.Unimplemented, "unknown method Later"),
		"the message is too large":               status.Error(codes.ResourceExhausted, "grpc: received message larger than max"),
		"wait: timed out":                        fmt.Errorf("wait: %w", context.DeadlineExceeded),
		"interrupted":                            context.Canceled,
	} {
		if got := client.Message(err); !strings.HasPrefix(got, want) {
			t.Errorf("want %q, got %q", want, got)
		}
	}
}
