package routing

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/keelson-os/keelson/internal/cluster/balancer"
	"github.com/keelson-os/keelson/internal/cluster/directory"
	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

// The reasons are few and fixed, since every new one wakes the graph.
var (
	errSilent   = errors.New("no answer")
	errNotReady = errors.New("not ready")
)

func checkEtcd(ctx context.Context, clients *etcd.Clients, node string) error {
	switch err := clients.Check(ctx, node); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return errSilent
	}
	return errNotReady
}

// checkMachine goes by the directory, which asks every server anyway.
func (p *Peers) checkMachine(_ context.Context, server balancer.Server) error {
	switch survey, _ := directory.Survey.Get(p.graph); {
	case !survey[server.Name].Answered:
		return errSilent
	case !survey[server.Name].Serving:
		return errNotReady
	}
	return nil
}

// apiServerCheck asks /readyz, over connections that it keeps.
func apiServerCheck(g *graph.Graph) func(context.Context, balancer.Server) error {
	var (
		mu      sync.Mutex
		trusted string
		kept    *http.Client
	)
	client := func() *http.Client {
		mu.Lock()
		defer mu.Unlock()
		if cfg, _ := resources.Config.Get(g); cfg.Trust.KubernetesCA != trusted {
			roots := x509.NewCertPool()
			roots.AppendCertsFromPEM([]byte(cfg.Trust.KubernetesCA))
			trusted, kept = cfg.Trust.KubernetesCA, &http.Client{Transport: &http.Transport{
				TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots, ServerName: "kubernetes"},
				IdleConnTimeout: time.Minute,
			}}
		}
		return kept
	}
	return func(ctx context.Context, server balancer.Server) error {
		// The node's own is probed already, and every probe slows its start.
		if own, runs := resources.Service.GetID(g, resources.APIServer); runs && !own.Healthy && strings.HasPrefix(server.Addr, "127.") {
			return errNotReady
		}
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
			return balancer.ErrUnready
		}
		return nil
	}
}
