package kubelet

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"time"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/cluster/node"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
)

const certPoll = 100 * time.Millisecond

const kubeconfigTemplate = `apiVersion: v1
kind: Config
clusters:
  - name: local
    cluster: {server: "https://` + resources.APIServerBalancer + `", certificate-authority: %[1]q}
users:
  - name: kubelet
    user: {client-certificate: %[2]q, client-key: %[2]q}
contexts:
  - name: local
    context: {cluster: local, user: kubelet}
current-context: local
`

// clientCert is the certificate that the kubelet asks the cluster for, and renews.
//
// Until there is one the kubelet uses the bootstrap certificate, and asks once most
// of that one's lifetime has passed. So the bootstrap certificate must be backdated.
type clientCert struct {
	// pair is the kubelet's link to its latest certificate and key.
	pair       string
	kubeconfig string
}

func (c clientCert) controller() graph.Controller {
	return graph.Controller{
		Name:      resources.KubeletClient,
		Inputs:    graph.Kinds{resources.Settings, resources.Refused, resources.Credentials, resources.Service},
		Outputs:   graph.Kinds{resources.Credentials},
		Reconcile: c.publish,
	}
}

func (c clientCert) publish(_ context.Context, tx *graph.Tx) error {
	if run, err := node.Wanted(tx); !run {
		resources.Credentials.DeleteID(tx, resources.KubeletClient)
		return err
	}
	settings, _ := resources.Settings.Get(tx)
	bootstrap, err := resources.Credentials.NeedID(tx, resources.KubeletBootstrap)
	if err != nil {
		return err
	}
	if err := c.check(settings.Node, bootstrap.CA); err != nil {
		resources.Credentials.DeleteID(tx, resources.KubeletClient)
		if status, _ := resources.Service.GetID(tx, resources.Kubelet); status.PID == 0 {
			return wait.For(resources.Service.Awaited, resources.Kubelet)
		}
		tx.After(certPoll)
		return wait.For("a controller-manager to sign the kubelet's certificate request")
	}
	files := resources.CredentialFiles{CA: bootstrap.CA, Pair: c.pair, Kubeconfig: c.kubeconfig, Trusted: bootstrap.Trusted}
	if published, _ := resources.Credentials.GetID(tx, resources.KubeletClient); published == files {
		return nil
	}
	if err := atomicfile.Write(c.kubeconfig, fmt.Appendf(nil, kubeconfigTemplate, files.CA, files.Pair), 0o600); err != nil {
		return err
	}
	resources.Credentials.SetID(tx, resources.KubeletClient, files)
	return nil
}

// check returns why the apiserver would not take the certificate as the node's.
func (c clientCert) check(name, caFile string) error {
	pair, err := tls.LoadX509KeyPair(c.pair, c.pair)
	if err != nil {
		return err
	}
	if subject := pair.Leaf.Subject.CommonName; subject != "system:node:"+name {
		return fmt.Errorf("it is that of %s", subject)
	}
	ca, err := os.ReadFile(caFile)
	if err != nil {
		return err
	}
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	options.Roots.AppendCertsFromPEM(ca)
	// The apiserver's clock decides, and this node's may be behind it.
	if time.Now().Before(pair.Leaf.NotBefore) {
		options.CurrentTime = pair.Leaf.NotBefore
	}
	_, err = pair.Leaf.Verify(options)
	return err
}

// discardUnfit has the next kubelet bootstrap again. The kubelet does not sync the
// file, so a power cut can leave it empty, and then never starts again by itself.
func (c clientCert) discardUnfit(name, caFile string) error {
	reason := c.check(name, caFile)
	if reason == nil {
		return nil
	}
	err := os.Remove(c.pair)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	slog.Info("discarding the kubelet's certificate", "reason", reason)
	return err
}
