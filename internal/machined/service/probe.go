package service

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/keelson-os/keelson/internal/pace"
)

const (
	// probeTimeout allows for emulation, where a TLS handshake can take seconds.
	probeTimeout = 20 * time.Second
	fastProbe    = 100 * time.Millisecond
	slowProbe    = 5 * time.Second
	// misses is how many probes in a row a healthy service may fail, plus one.
	misses = 3
	// settleTime is how long a service without a probe must run to be healthy.
	settleTime = time.Second
)

// health is what the probes have found out about one process.
type health struct {
	ready atomic.Bool
	hung  atomic.Bool
}

// watchReady keeps h.ready current, and calls changed after each change.
func (h *health) watchReady(ctx context.Context, target string, changed func()) {
	if target == "" {
		if sleep(ctx, settleTime) {
			h.ready.Store(true)
			changed()
		}
		return
	}
	client := probeClient()
	defer client.CloseIdleConnections()
	var pacer pace.Pacer
	failed, since := 0, time.Now()
	for pause := time.Duration(0); sleep(ctx, pause); {
		began := time.Now()
		if probe(ctx, client, target) {
			failed, since, pause = 0, time.Now(), slowProbe
		} else {
			// A probe that is dear, or has long been in vain, must not slow the start that it watches.
			failed++
			pause = min(pacer.Pause(pace.Since(fastProbe, since), time.Since(began)), slowProbe/2)
			if h.ready.Load() {
				pause = time.Second
			}
		}
		if ready := failed == 0; (ready || failed >= misses) && h.ready.Swap(ready) != ready {
			changed()
		}
	}
}

// watchLive sets h.hung once target, having passed, has failed for the whole of limit.
func (h *health) watchLive(ctx context.Context, target string, limit time.Duration, changed func()) {
	client := probeClient()
	defer client.CloseIdleConnections()
	var passed time.Time
	for sleep(ctx, limit/20) {
		if probe(ctx, client, target) {
			passed = time.Now()
		} else if !passed.IsZero() && time.Since(passed) > limit {
			h.hung.Store(true)
			changed()
			return
		}
	}
}

func probeClient() *http.Client {
	return &http.Client{
		// The server is on loopback and is sent no secret. Some have self-signed certificates.
		Transport:     &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true, CurvePreferences: []tls.CurveID{tls.X25519, tls.CurveP256}}},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

func probe(ctx context.Context, client *http.Client, target string) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	switch scheme, path, _ := strings.Cut(target, ":"); scheme {
	case "file":
		_, err := os.Stat(path)
		return err == nil
	case "unix":
		conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
		return err == nil && conn.Close() == nil
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return false
	}
	resp, err := client.Do(req)
	if err != nil {
		return false
	}
	defer func() { _ = resp.Body.Close() }()
	// Reading the body keeps the connection for the next probe.
	_, err = io.Copy(io.Discard, io.LimitReader(resp.Body, 64<<10))
	return err == nil && resp.StatusCode == http.StatusOK
}

// sleep reports whether ctx outlived d.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
