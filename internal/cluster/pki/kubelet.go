package pki

import (
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"time"

	"github.com/keelson-os/keelson/internal/cluster/peer"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
	clusterv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/cluster/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

const (
	signTimeout = 10 * time.Second
	signRetry   = 250 * time.Millisecond
)

var nodeLeaves = []struct {
	id, server string
	use        clusterv1.CertificateUse
}{
	{resources.KubeletBootstrap, resources.APIServerBalancer, clusterv1.CertificateUse_CERTIFICATE_USE_BOOTSTRAP},
	{resources.KubeletServing, "", clusterv1.CertificateUse_CERTIFICATE_USE_SERVING},
	{resources.Proxy, resources.APIServerBalancer, clusterv1.CertificateUse_CERTIFICATE_USE_PROXY},
}

func kubeletController(g *graph.Graph) graph.Controller {
	return graph.Controller{
		Name:      "kubelet-certificates",
		Inputs:    graph.Kinds{resources.Config, resources.Addresses, resources.Cluster, resources.Refused, resources.Balancer},
		Outputs:   graph.Kinds{resources.Credentials},
		Reconcile: func(ctx context.Context, tx *graph.Tx) error { return requestRemotely(ctx, g, tx) },
	}
}

func requestRemotely(ctx context.Context, g *graph.Graph, tx *graph.Tx) error {
	cfg, err := resources.Config.Need(tx)
	if err != nil {
		return err
	}
	if _, refused := resources.Refused.Get(tx); refused || !cfg.Settings.Spec.Roles.Kubelet() {
		return nil
	}
	own, errAddresses := resources.Addresses.Need(tx)
	_, errCluster := resources.Cluster.Need(tx)
	if err := errors.Join(errAddresses, errCluster); err != nil {
		return err
	}
	ca := newAuthority(cfg, cfg.Trust.KubernetesCA, "")
	tx.After(ca.checkInterval())
	for _, wanted := range nodeLeaves {
		s, err := nodeSubject(cfg.Settings.Node, wanted.use, own.Node)
		if err != nil {
			return err
		}
		l := leaf{id: wanted.id, owner: ownerOf(resources.Kubelet, 0), subject: s, ca: ca, server: wanted.server}
		files, err := l.ensure(time.Now(), func(key crypto.PublicKey) ([]byte, error) {
			return askControlPlane(ctx, g, tx, key, &clusterv1.SignKubeletRequest{Use: wanted.use, Addresses: texts(own.Node)})
		})
		if err != nil {
			return err
		}
		resources.Credentials.SetID(tx, l.id, files)
	}
	return nil
}

func askControlPlane(ctx context.Context, g *graph.Graph, tx *graph.Tx, key crypto.PublicKey, request *clusterv1.SignKubeletRequest) (_ []byte, err error) {
	const awaited = "a control plane to issue the kubelet's certificates"
	if balancer, _ := resources.Balancer.GetID(tx, resources.MachineAPI); len(balancer.Healthy) == 0 {
		return nil, wait.For(awaited)
	}
	if request.PublicKey, err = x509.MarshalPKIXPublicKey(key); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, signTimeout)
	defer cancel()
	var reply *clusterv1.SignKubeletResponse
	conn, err := peer.Dial(ctx, g, resources.MachineBalancer, "")
	if err == nil {
		reply, err = clusterv1.NewClusterServiceClient(conn).SignKubelet(ctx, request)
		_ = conn.Close() // Closing fails only the second time.
	}
	if err != nil {
		tx.After(signRetry)
		return nil, wait.For(awaited+" (%s)", client.Message(err))
	}
	return reply.GetCertificate(), nil
}
