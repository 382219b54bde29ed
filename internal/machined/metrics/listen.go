package metrics

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	name        = "metrics"
	listenRetry = 5 * time.Second
	// Callers show no credentials, so what they can make the node spend is bounded.
	maxConnections = 32
	maxScrapes     = 4
	maxHeaderBytes = 8 << 10
	clientTimeout  = 10 * time.Second
	idleTimeout    = 2 * time.Minute
)

// Controllers returns the controller that keeps the listener.
func Controllers(node Node) []graph.Controller {
	return []graph.Controller{{
		Name:      name,
		Inputs:    graph.Kinds{resources.Settings, resources.Addresses},
		Outputs:   graph.Kinds{resources.Notices},
		Reconcile: (&endpoint{node: node}).reconcile,
	}}
}

type endpoint struct {
	node Node
	// stop is nil unless the metrics are served, as setting says.
	stop    func()
	setting config.Metrics
}

// reconcile never waits: a node that cannot be scraped is no less ready, and must not fail an upgrade's trial.
func (e *endpoint) reconcile(ctx context.Context, tx *graph.Tx) error {
	settings, _ := resources.Settings.Get(tx)
	wanted := settings.Spec.Metrics
	if e.stop != nil && (wanted.Listen != e.setting.Listen || !slices.Equal(wanted.Allow, e.setting.Allow)) {
		e.stop()
		e.stop = nil
	}
	if e.stop == nil && wanted.Served() {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", wanted.Listen)
		if err != nil {
			resources.Notices.SetID(tx, name, []string{fmt.Sprintf("Metrics are not served at %s: %s; change metrics.listen", wanted.Listen, cause(err))})
			tx.After(listenRetry)
			return nil
		}
		e.stop, e.setting = e.serve(ctx, admitting{listener, wanted.Allow}), wanted
	}
	resources.Notices.DeleteID(tx, name)
	return nil
}

func cause(err error) string {
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return "another program has the port"
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return "the node does not have that address"
	}
	return err.Error()
}

// serve returns a function that frees the port, and drops the clients, before it returns.
func (e *endpoint) serve(ctx context.Context, listener net.Listener) (stop func()) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(e.node, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	// A compressor would take more memory than all the rest.
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true, MaxRequestsInFlight: maxScrapes}))
	server := &http.Server{Handler: mux, ReadTimeout: clientTimeout, WriteTimeout: clientTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes}
	shut := func() { _ = server.Close() } // It fails only if the listener is closed already.
	release := context.AfterFunc(ctx, shut)
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = server.Serve(netutil.LimitListener(listener, maxConnections)) // It ends only by Close.
	}()
	return func() {
		release()
		shut()
		<-done
	}
}

// admitting hangs up on strangers at once, so that they take none of the few connections.
type admitting struct {
	net.Listener
	allow []netip.Prefix
}

func (l admitting) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil || admits(l.allow, conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr()) {
			return conn, err
		}
		_ = conn.Close()
	}
}

func admits(allow []netip.Prefix, caller netip.Addr) bool {
	caller = caller.Unmap().WithZone("")
	return len(allow) == 0 || caller.IsLoopback() || slices.ContainsFunc(allow, func(p netip.Prefix) bool { return p.Contains(caller) })
}
