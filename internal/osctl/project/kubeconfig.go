package project

import (
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/provision/localnet"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const kubernetesPort = "6443"

// StandaloneLifetime is how long a kubeconfig that stands alone lasts, unless another time is asked for.
const StandaloneLifetime = 365 * 24 * time.Hour

// AdminCertificate mints a client certificate with full rights in Kubernetes, and returns it and its key in PEM.
func (p *Project) AdminCertificate(lifetime time.Duration) (certificate, key string, err error) {
	if err := p.RequireAdmin(); err != nil {
		return "", "", err
	}
	person, _, err := p.Person()
	if err != nil {
		return "", "", err
	}
	return p.openVault().secrets.IssueAdmin(person, time.Now(), lifetime)
}

// Kubeconfig mints a kubeconfig with full rights that stands alone. It asks no node.
func (p *Project) Kubeconfig(lifetime time.Duration) ([]byte, error) {
	certificate, key, err := p.AdminCertificate(lifetime)
	if err != nil {
		return nil, err
	}
	return p.KubeconfigWith(p.openVault().secrets.KubernetesCA.Bundle(), &clientcmdapi.AuthInfo{ClientCertificateData: []byte(certificate), ClientKeyData: []byte(key)})
}

// KubeconfigWith returns this person's kubeconfig for the cluster.
func (p *Project) KubeconfigWith(ca string, auth *clientcmdapi.AuthInfo) ([]byte, error) {
	server, err := p.kubernetesURL()
	if err != nil {
		return nil, err
	}
	person, _, err := p.Person()
	if err != nil {
		return nil, err
	}
	name := p.Cluster.Name
	user := person + "@" + name
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: server, CertificateAuthorityData: []byte(ca)}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{user: auth},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: user}},
		CurrentContext: name,
	})
}

// WriteLocalKubeconfig mints the one in a local cluster's folder. For any other cluster it does nothing.
func (p *Project) WriteLocalKubeconfig() error {
	if _, local := localnet.KubernetesURL(p.Dir()); !local {
		return nil
	}
	kubeconfig, err := p.Kubeconfig(StandaloneLifetime)
	if err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(p.Dir(), KubeconfigFileName), kubeconfig, 0o600)
}

func (p *Project) kubernetesURL() (string, error) {
	if url, ok := localnet.KubernetesURL(p.Dir()); ok {
		return url, nil
	}
	if endpoint := p.Cluster.Endpoint; endpoint != "" {
		if _, _, err := net.SplitHostPort(endpoint); err == nil {
			return "https://" + endpoint, nil
		}
		return "https://" + net.JoinHostPort(strings.Trim(endpoint, "[]"), kubernetesPort), nil
	}
	if vip := p.Cluster.Network.VIP; vip.IsValid() {
		return "https://" + net.JoinHostPort(vip.String(), kubernetesPort), nil
	}
	for _, name := range p.Names() {
		if node := p.Cluster.Nodes[name]; node.Roles.Has(config.RoleControlPlane) && node.Address != "" {
			return "https://" + net.JoinHostPort(node.Address, kubernetesPort), nil
		}
	}
	return "", fmt.Errorf("%s does not say where Kubernetes is; set endpoint, or the address of a control-plane node", p.File)
}
