package etcd

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"os"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

// Dialer connects to the client port of the named node's member.
type Dialer func(ctx context.Context, node string) (net.Conn, error)

// Clients keeps one client for the cluster and one for each member. A call on
// any of them waits for a real connection, until its context ends.
type Clients struct {
	graph *graph.Graph
	dial  Dialer

	mu      sync.Mutex
	clients map[string]*clientv3.Client
}

// NewClients makes no connection yet.
func NewClients(g *graph.Graph, dial Dialer) *Clients {
	return &Clients{graph: g, dial: dial, clients: map[string]*clientv3.Client{}}
}

// Cluster returns the client that goes through the balancer.
func (c *Clients) Cluster() (*clientv3.Client, error) {
	return c.client("https://"+resources.EtcdBalancer, "127.0.0.1", func(ctx context.Context, addr string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", addr)
	})
}

// Own returns the client of the node's own member.
func (c *Clients) Own(self string) (*clientv3.Client, error) { return c.member(self) }

func (c *Clients) member(node string) (*clientv3.Client, error) {
	return c.client(clientURL(node), node, func(ctx context.Context, _ string) (net.Conn, error) { return c.dial(ctx, node) })
}

func (c *Clients) client(url, host string, dial Dialer) (*clientv3.Client, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if client := c.clients[url]; client != nil {
		return client, nil
	}
	files, err := resources.Credentials.NeedID(c.graph, ClientCredentials)
	if err != nil {
		return nil, err
	}
	client, err := clientv3.New(clientv3.Config{
		Endpoints:            []string{url},
		TLS:                  clientTLS(files, host),
		Logger:               zap.NewNop(),
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: 10 * time.Second,
		DialOptions: []grpc.DialOption{
			grpc.WithNoProxy(),
			grpc.WithContextDialer(dial),
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.2, Jitter: 0.2, MaxDelay: 500 * time.Millisecond},
				MinConnectTimeout: 5 * time.Second,
			}),
		},
	})
	if err == nil {
		c.clients[url] = client
	}
	return client, err
}

// clientTLS reads the files for every handshake, as they are renewed in place.
func clientTLS(files resources.CredentialFiles, host string) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		// VerifyConnection makes the usual checks, with the CAs of the moment.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			ca, err := os.ReadFile(files.CA)
			if err != nil {
				return err
			}
			options := x509.VerifyOptions{Roots: x509.NewCertPool(), DNSName: host}
			options.Roots.AppendCertsFromPEM(ca)
			_, err = state.PeerCertificates[0].Verify(options)
			return err
		},
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(files.Pair, files.Pair)
			return &pair, err
		},
	}
}

// Check returns nil if the named node's member is part of a quorum. It has to
// answer a linearizable read, which a learner or a member that is cut off cannot.
func (c *Clients) Check(ctx context.Context, node string) error {
	client, err := c.member(node)
	if err != nil {
		return err
	}
	_, err = client.Get(clientv3.WithRequireLeader(ctx), disruptionKey, clientv3.WithCountOnly())
	return err
}
