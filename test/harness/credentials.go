package harness

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/layout"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// The kinds of key, as `osctl rotate` names them.
const (
	SigningKey        = "signing-key"
	MachineCA         = "machine-ca"
	EtcdCA            = "etcd-ca"
	KubernetesCA      = "kubernetes-ca"
	ServiceAccountKey = "service-account-key"
	EncryptionKey     = "encryption-key"
)

// EtcdKeys are the kinds that a node with only etcd knows, and AllKeys those of a control plane.
var (
	EtcdKeys = []string{SigningKey, MachineCA, EtcdCA}
	AllKeys  = slices.Concat(EtcdKeys, []string{KubernetesCA, ServiceAccountKey, EncryptionKey})
)

// Credentials are what someone could have kept of a cluster at one moment: something for each kind of key.
type Credentials struct {
	admin            ed25519.PrivateKey
	node             *document.Config
	etcd, kubernetes tls.Certificate
	token            string
	encryption       []byte
}

// Credentials returns those of now.
func (c *Cluster) Credentials() Credentials {
	c.t.Helper()
	held := Credentials{admin: c.adminKey(), node: c.nodeConfig(c.NodesWhere(config.Roles.Server)[0]), etcd: c.etcdTLS().Certificates[0]}
	if c.options.ControlPlanes > 0 {
		_, settings := c.readKubeconfig()
		held.kubernetes = settings.Certificates[0]
		held.token = strings.TrimSpace(c.Kubectl("create", "token", "default", "--duration", "24h"))
		held.encryption = c.secrets().EncryptionKeys[0].Key
	}
	return held
}

// trials say how to use each kind of credential on a node, and how a refusal reads.
// All trust the node by the cluster's present files, so only the node can say no.
var trials = map[string]struct {
	use     func(c *Cluster, held Credentials, node string) error
	refusal string
}{
	SigningKey:        {useAdminKey, `is not in the node's trust.people`},
	MachineCA:         {useNodeCertificate, identity.ErrUnknownCA.Error()},
	KubernetesCA:      {useKubeconfig, `HTTP 401`},
	ServiceAccountKey: {useToken, `HTTP 401`},
	EncryptionKey:     {findEncryptionKey, errNoKey.Error()},
	// In TLS 1.3 the server's alert races with the client's first request.
	EtcdCA: {useEtcdCertificate, `remote error: tls|EOF|connection reset|broken pipe`},
}

// CheckAccepted checks that each node takes the credentials of these kinds.
func (c *Cluster) CheckAccepted(held Credentials, kinds []string, nodes ...string) {
	c.t.Helper()
	for _, node := range nodes {
		for _, kind := range kinds {
			if err := trials[kind].use(c, held, node); err != nil {
				c.t.Fatalf("%s does not take the credentials of the %s: %v", node, kind, err)
			}
		}
	}
}

// CheckRefused checks that each node refuses the old credentials of these kinds, while it takes the present ones.
func (c *Cluster) CheckRefused(old Credentials, kinds []string, nodes ...string) {
	c.t.Helper()
	c.CheckAccepted(c.Credentials(), kinds, nodes...)
	for _, node := range nodes {
		for _, kind := range kinds {
			if err := trials[kind].use(c, old, node); err == nil {
				c.t.Errorf("%s still takes the credentials of the old %s", node, kind)
			} else if mismatch := Match(trials[kind].refusal, err.Error()); mismatch != nil {
				c.t.Errorf("the old %s fails on %s for another reason: %v", kind, node, mismatch)
			}
		}
	}
}

func useAdminKey(c *Cluster, held Credentials, node string) error {
	ctx, trust := c.Deadline(), c.Config().Trust
	conn, err := client.Dial(ctx, node, client.AsPerson(held.admin, trust.ID, trust.MachineCAs, node), c.toMachineAPI(node))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	_, err = conn.Status(ctx, &machinev1.StatusRequest{})
	return err
}

func useNodeCertificate(c *Cluster, held Credentials, node string) error {
	cfg := *held.node
	cfg.Trust.MachineCAs = c.Config().Trust.MachineCAs
	return callAsNode(c.Deadline(), &cfg, node, c.toMachineAPI(node))
}

func useEtcdCertificate(c *Cluster, held Credentials, node string) error {
	dial := c.MemberDialer(node, etcdPort)
	return c.newAPI("https://"+net.JoinHostPort(node, etcdPort), &http.Transport{
		TLSClientConfig: presenting(held.etcd, c.etcdTLS()),
		DialContext:     func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
	}).Get(c.t.Context(), "/version", nil)
}

func useKubeconfig(c *Cluster, held Credentials, node string) error {
	return c.apiServerOf(node, held.kubernetes).Get(c.t.Context(), "/api", nil)
}

func useToken(c *Cluster, held Credentials, node string) error {
	api := c.apiServerOf(node, tls.Certificate{})
	api.token = held.token
	return api.Get(c.t.Context(), "/api", nil)
}

func (c *Cluster) apiServerOf(node string, certificate tls.Certificate) *API {
	_, settings := c.readKubeconfig()
	dial := c.followingDialer(node, "6443")
	return c.newAPI("https://kubernetes", &http.Transport{
		TLSClientConfig: presenting(certificate, settings),
		DialContext:     func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
	})
}

// presenting keeps only the CAs of settings, and sends the certificate even if the server asks for another CA's.
func presenting(certificate tls.Certificate, settings *tls.Config) *tls.Config {
	return &tls.Config{
		RootCAs:              settings.RootCAs,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certificate, nil },
	}
}

var errNoKey = errors.New("the config on its disk lacks the key")

// findEncryptionKey stands in for a use, as no client ever shows this key.
func findEncryptionKey(c *Cluster, held Credentials, node string) error {
	bundle, err := document.ParseBundle(ReadFile(c.t, c.OnDisk(node, layout.StateDir, "config.json")))
	c.Must(err)
	stored, err := document.Peek[document.Secrets](bundle.Secrets)
	c.Must(err)
	if !slices.ContainsFunc(stored.ControlPlane.EncryptionKeys, func(k document.EncryptionKey) bool { return bytes.Equal(k.Key, held.encryption) }) {
		return errNoKey
	}
	return nil
}
