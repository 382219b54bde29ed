package harness

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/keelson-os/keelson/internal/osctl/secrets"
)

const (
	etcdPort = "2379"
	// etcdWritePause leaves the emulated CPUs to the work under test.
	etcdWritePause = 400 * time.Millisecond
)

// EtcdWriter writes one key after another through each member of etcd, and
// remembers those that were acknowledged.
type EtcdWriter struct {
	c       *Cluster
	prefix  string
	clients map[string]*clientv3.Client
	stops   []func()

	mu           sync.Mutex
	acknowledged []string
	last         time.Time
	longestGap   time.Duration
}

// StartEtcdWriter returns once the first writes have been acknowledged.
func (c *Cluster) StartEtcdWriter(name string, members ...string) *EtcdWriter {
	c.t.Helper()
	w := &EtcdWriter{c: c, prefix: "/test/" + name + "/", clients: map[string]*clientv3.Client{}}
	for _, member := range members {
		client := c.etcdClient(member)
		w.clients[member] = client
		w.stops = append(w.stops, c.repeat(etcdWritePause, func(ctx context.Context, round int) {
			ctx, cancel := context.WithTimeout(ctx, writeTimeout)
			defer cancel()
			key := fmt.Sprintf("%s%s/%d", w.prefix, member, round)
			if _, err := client.Put(ctx, key, key); err == nil {
				w.note(key)
			}
		}))
	}
	w.WaitProgress()
	return w
}

func (w *EtcdWriter) note(key string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.last.IsZero() {
		w.longestGap = max(w.longestGap, time.Since(w.last))
	}
	w.acknowledged, w.last = append(w.acknowledged, key), time.Now()
}

// WaitProgress waits until another write has been acknowledged.
func (w *EtcdWriter) WaitProgress() {
	w.c.t.Helper()
	start := time.Now()
	w.c.Eventually("etcd to acknowledge a write", func() error {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.last.Before(start) {
			return fmt.Errorf("it has acknowledged %d, all of them earlier", len(w.acknowledged))
		}
		return nil
	})
}

// Stop ends the writing, with one last acknowledged write.
func (w *EtcdWriter) Stop() {
	w.c.t.Helper()
	if w.stops != nil {
		w.WaitProgress()
	}
	for _, stop := range w.stops {
		stop()
	}
	w.stops = nil
}

// Verify stops the writer, and checks that every member holds every
// acknowledged write. It returns the longest time that passed without one.
func (w *EtcdWriter) Verify() (longestGap time.Duration) {
	w.c.t.Helper()
	w.Stop()
	w.c.t.Logf("%d writes were acknowledged, at most %v apart", len(w.acknowledged), w.longestGap.Round(time.Millisecond))
	for member, client := range w.clients {
		ctx, cancel := context.WithTimeout(w.c.t.Context(), requestTimeout)
		got, err := client.Get(ctx, w.prefix, clientv3.WithPrefix())
		cancel()
		if err != nil {
			w.c.t.Fatalf("read the writes back from %s: %v", member, err)
			return 0
		}
		present := map[string]bool{}
		for _, pair := range got.Kvs {
			present[string(pair.Key)] = string(pair.Value) == string(pair.Key)
		}
		if lost := slices.DeleteFunc(slices.Clone(w.acknowledged), func(key string) bool { return present[key] }); len(lost) > 0 {
			w.c.t.Errorf("%s has lost %d acknowledged writes: %v", member, len(lost), lost)
		}
	}
	return w.longestGap
}

// etcdClient returns a client of one member.
func (c *Cluster) etcdClient(member string) *clientv3.Client {
	c.t.Helper()
	address := net.JoinHostPort(c.Machine(member).Address, etcdPort)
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
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return c.Dial(ctx, address) }),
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
	opened, err := secrets.Open(ReadFile(c.t, filepath.Join(c.Dir, "secrets.age")), c.adminKey())
	c.Must(err)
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
