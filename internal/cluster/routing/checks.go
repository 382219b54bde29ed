package routing

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/keelson-os/keelson/internal/cluster/balancer"
	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	clusterv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/cluster/v1"
)

// The reasons are few and fixed, since every new one wakes the graph.
var (
	errSilent   = errors.New("no answer")
	errNotReady = errors.New("not ready")
)

// etcdCheckTimeout is short, because a check waits for a connection that may never come.
const etcdCheckTimeout = 5 * time.Second

func checkEtcd(ctx context.Context, clients *etcd.Clients, node string) error {
	ctx, cancel := context.WithTimeout(ctx, etcdCheckTimeout)
	defer cancel()
	switch err := clients.Check(ctx, node); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return errSilent
	}
	return errNotReady
}

func (p *Peers) checkMachine(ctx context.Context, server balancer.Server) error {
	conn := p.directory.Conn(server.Name)
	if conn == nil {
		return errSilent
	}
	reply, err := clusterv1.NewClusterServiceClient(conn).Describe(ctx, &clusterv1.DescribeRequest{})
	if err != nil {
		return errSilent
	}
	if !reply.GetServing() {
		return errNotReady
	}
	return nil
}

// apiServerCheck asks /readyz, over connections that it keeps.
func apiServerCheck(g *graph.Graph) func(context.Context, balancer.Server) error {
	client := sync.OnceValue(func() *http.Client {
		cfg, _ := resources.Config.Get(g)
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM([]byte(cfg.Trust.KubernetesCA))
		return &http.Client{Transport: &http.Transport{
			TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots, ServerName: "kubernetes"},
			IdleConnTimeout: time.Minute,
		}}
	})
	return func(ctx context.Context, server balancer.Server) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+server.Addr+"/readyz", nil)
		if err != nil {
			return err
		}
		response, err := client().Do(request)
		if err != nil {
			return errSilent
		}
		_, err = io.Copy(io.Discard, response.Body)
		if errors.Join(err, response.Body.Close()) != nil || response.StatusCode != http.StatusOK {
			return errNotReady
		}
		return nil
	}
}
