package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/keelson-os/keelson/internal/machined/resources"
	clusterv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/cluster/v1"
)

const retryPause = 250 * time.Millisecond

// keepWatching stands in for the kubelet: it gets a certificate, and watches the node's pods through the balancer.
func (w *worker) keepWatching() {
	var client *http.Client
	for ; ; time.Sleep(retryPause) {
		if balancer, _ := resources.Balancer.GetID(w.graph, resources.APIServer); len(balancer.Healthy) == 0 {
			continue
		} else if client == nil {
			client = w.connect(balancer.Healthy[0])
		}
		if client != nil {
			w.watch(client)
		}
	}
}

// connect returns nil if the control plane does not sign yet.
func (w *worker) connect(server string) *http.Client {
	conn := w.servers.Conn(server)
	if conn == nil {
		return nil
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(err)
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	check(err)
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	reply, err := clusterv1.NewClusterServiceClient(conn).SignKubelet(ctx,
		&clusterv1.SignKubeletRequest{Use: clusterv1.CertificateUse_CERTIFICATE_USE_BOOTSTRAP, PublicKey: public})
	if err != nil {
		return nil
	}
	block, _ := pem.Decode(reply.GetCertificate())
	roots := x509.NewCertPool()
	if block == nil || !roots.AppendCertsFromPEM([]byte(w.config.Trust.KubernetesCA)) {
		check(errors.New("a certificate is not in PEM"))
		return nil
	}
	return &http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{
		RootCAs: roots, Certificates: []tls.Certificate{{Certificate: [][]byte{block.Bytes}, PrivateKey: key}},
	}}}
}

func (w *worker) watch(client *http.Client) {
	answer, err := client.Get("https://" + *w.apiServer.Load() + "/api/v1/pods?watch=true&fieldSelector=spec.nodeName%3D" + w.config.Settings.Node)
	if err != nil {
		return
	}
	defer func() { _ = answer.Body.Close() }()
	if answer.StatusCode != http.StatusOK {
		return
	}
	for _, server := range w.config.Settings.Servers {
		if slices.Contains(answer.TLS.PeerCertificates[0].DNSNames, server.Name) {
			w.watching.Store(&server.Name)
		}
	}
	_, _ = io.Copy(io.Discard, answer.Body) // However it ends, the next one follows.
	w.watching.Store(new(""))
}
