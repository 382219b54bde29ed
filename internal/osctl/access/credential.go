package access

import (
	"cmp"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	execv1 "k8s.io/client-go/pkg/apis/clientauthentication/v1"

	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/osctl/secrets"
	"github.com/keelson-os/keelson/internal/statefile"
	accessv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/access/v1"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// MaxLifetime is the longest that a control plane lets a person's certificate last.
const MaxLifetime = 10 * time.Minute

// credential is a client certificate for Kubernetes. Its times are by this machine's clock, which may differ from the cluster's.
type credential struct {
	Certificate string    `json:"certificate"`
	Key         string    `json:"key"`
	Got         time.Time `json:"got"`
	RenewAt     time.Time `json:"renewAt"`
}

const cacheVersion = 1

// cache only saves time, so a credential that cannot be read or stored is asked for again.
type cache struct{ statefile.File[credential] }

func newCache(p *project.Project, lifetime time.Duration) (cache, error) {
	name, role, err := p.Person()
	if err != nil {
		return cache{}, err
	}
	if role == config.AccessBackup {
		return cache{}, fmt.Errorf("%s has the role %s, which has no rights in Kubernetes; ask an admin for another", name, role)
	}
	// Person has found both.
	key, _ := p.Key()
	trust, _ := p.Trust()
	c := cache{statefile.File[credential]{Version: cacheVersion}}
	if home, err := secrets.Home(); err == nil {
		sum := sha256.Sum256(fmt.Appendln(nil, trust.ID, key.Public(), name, role, lifetime))
		c.Path = filepath.Join(home, "cache", fmt.Sprintf("kubernetes-%.12x.json", sum))
	}
	return c, nil
}

func (c cache) drop() { _ = os.Remove(c.Path) }

func (c cache) keep(held credential) {
	if c.Path != "" && os.MkdirAll(filepath.Dir(c.Path), 0o700) == nil {
		_ = c.Save(held)
	}
}

// Credential returns what kubectl's exec plugin prints.
func Credential(ctx context.Context, p *project.Project, lifetime time.Duration) (*execv1.ExecCredential, error) {
	cache, err := newCache(p, lifetime)
	if err != nil {
		return nil, err
	}
	held, _ := cache.Load()
	if now := time.Now(); now.Before(held.Got) || !now.Before(held.RenewAt) {
		cache.drop()
		if err := askControlPlane(ctx, p, func(c *client.Client) (err error) {
			held, err = issue(ctx, p, c, lifetime)
			return err
		}); err != nil {
			return nil, fmt.Errorf("no control plane gave a certificate for Kubernetes:\n%w", err)
		}
		cache.keep(held)
	}
	return &execv1.ExecCredential{
		TypeMeta: metav1.TypeMeta{APIVersion: execAPIVersion, Kind: "ExecCredential"},
		Status:   &execv1.ExecCredentialStatus{ClientCertificateData: held.Certificate, ClientKeyData: held.Key, ExpirationTimestamp: &metav1.Time{Time: held.RenewAt}},
	}, nil
}

func issue(ctx context.Context, p *project.Project, c *client.Client, lifetime time.Duration) (held credential, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return held, err
	}
	public, errPublic := x509.MarshalPKIXPublicKey(key.Public())
	private, errPrivate := privatePEM(key)
	if err := errors.Join(errPublic, errPrivate); err != nil {
		return held, err
	}
	held.Got = time.Now()
	reply, err := accessv1.NewAccessServiceClient(c.Conn()).KubernetesCredential(ctx, &accessv1.KubernetesCredentialRequest{PublicKey: public, Lifetime: durationpb.New(lifetime)})
	if status.Code(err) == codes.Unimplemented && p.RequireAdmin() == nil {
		// The node's release issues none. An admin can, once the node has shown that it still obeys them.
		lifetime = cmp.Or(lifetime, MaxLifetime)
		if _, err = c.Status(ctx, &machinev1.StatusRequest{}); err == nil {
			held.Certificate, held.Key, err = p.AdminCertificate(lifetime)
		}
	} else {
		held.Certificate, held.Key, lifetime = reply.GetCertificate(), string(private), reply.GetLifetime().AsDuration()
	}
	// The last fifth is for a request that is under way, and for control planes whose clocks differ.
	held.RenewAt = held.Got.Add(lifetime - lifetime/5)
	return held, err
}

func privatePEM(key crypto.PrivateKey) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}
