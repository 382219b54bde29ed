package harness

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

const etcdPort = "2379"

// EtcdPut writes a key through a member.
func (c *Cluster) EtcdPut(member, key, value string) {
	c.t.Helper()
	_, err := c.EtcdClient(member).Put(c.Deadline(), key, value)
	c.Must(err)
}

// CheckEtcdHas checks that each of the members, in step with its leader, has the value at key. "" stands for none.
func (c *Cluster) CheckEtcdHas(key, want string, members ...string) {
	c.t.Helper()
	for _, member := range members {
		got, err := c.EtcdClient(member).Get(c.Deadline(), key)
		c.Must(err)
		var value string
		for _, pair := range got.Kvs {
			value = string(pair.Value)
		}
		if value != want {
			c.t.Fatalf("%s has %q at %s; want %q", member, value, key, want)
		}
	}
}

// EtcdMaintenance returns a client of one member's maintenance calls. Those of EtcdClient dial anew, and by name.
func (c *Cluster) EtcdMaintenance(member string) etcdserverpb.MaintenanceClient {
	c.t.Helper()
	return etcdserverpb.NewMaintenanceClient(c.EtcdClient(member).ActiveConnection())
}

// EtcdStatus asks a member how it is, which needs no quorum.
func (c *Cluster) EtcdStatus(member string) *etcdserverpb.StatusResponse {
	c.t.Helper()
	status, err := c.EtcdMaintenance(member).Status(c.Deadline(), &etcdserverpb.StatusRequest{}, grpc.WaitForReady(true))
	c.Must(err)
	return status
}

// EtcdClient returns a client of one member.
func (c *Cluster) EtcdClient(member string) *clientv3.Client {
	c.t.Helper()
	dial := c.MemberDialer(member, etcdPort)
	client, err := clientv3.New(clientv3.Config{
		// The name is for the certificate. Only the dialer below is ever used.
		Endpoints: []string{"https://" + net.JoinHostPort(member, etcdPort)},
		TLS:       c.etcdTLS(),
		Logger:    zap.NewNop(),
		// A member whose power is cut closes no connection.
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: 5 * time.Second,
		DialOptions: []grpc.DialOption{
			grpc.WithNoProxy(),
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return dial(ctx) }),
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: 200 * time.Millisecond, Multiplier: 1, MaxDelay: 200 * time.Millisecond},
				MinConnectTimeout: 5 * time.Second,
			}),
		},
	})
	c.Must(err)
	c.t.Cleanup(func() { _ = client.Close() })
	return client
}

// etcdTLS mints a client certificate from the etcd CA in secrets.age, as an admin could.
func (c *Cluster) etcdTLS() *tls.Config {
	c.t.Helper()
	opened := c.secrets()
	ca, err := tls.X509KeyPair([]byte(opened.EtcdCA.Certificate), []byte(opened.EtcdCA.Key))
	c.Must(err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	c.Must(err)
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:     pkix.Name{CommonName: "test"},
		NotBefore:   ca.Leaf.NotBefore,
		NotAfter:    ca.Leaf.NotAfter,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, ca.Leaf, key.Public(), ca.PrivateKey)
	c.Must(err)
	roots := x509.NewCertPool()
	roots.AddCert(ca.Leaf)
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}
}
