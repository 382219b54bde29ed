package pki

import (
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const (
	// personLifetime is how long Kubernetes goes on obeying someone who was revoked.
	personLifetime = 10 * time.Minute
	// rotatingLifetime keeps people from holding on to a certificate whose CA is about to go.
	rotatingLifetime = time.Minute
)

// groups are bound to their rights by the manifests of package addons.
var groups = map[config.Access]string{
	config.AccessAdmin:    "system:masters",
	config.AccessSigner:   "keelson:readers",
	config.AccessOperator: "keelson:operators",
	config.AccessReader:   "keelson:readers",
}

// SignPerson issues a person's certificate for Kubernetes, in PEM, and says how long
// it lasts: as long as was asked for, if that is more than zero and allowed.
func SignPerson(cfg *document.Config, name string, role config.Access, publicKey []byte, asked time.Duration) ([]byte, time.Duration, error) {
	keys := cfg.Secrets.ControlPlane
	if keys == nil {
		return nil, 0, errors.New("only a control plane issues Kubernetes certificates")
	}
	if groups[role] == "" {
		return nil, 0, fmt.Errorf("the role %s has no rights in Kubernetes", role)
	}
	key, err := x509.ParsePKIXPublicKey(publicKey)
	if err != nil {
		return nil, 0, errors.New("the public key is not in PKIX form")
	}
	ca := authority{certificates: cfg.Trust.KubernetesCA, key: keys.KubernetesCAKey, lifetime: personLifetime}
	if strings.Count(ca.certificates, "BEGIN CERTIFICATE") > 1 {
		ca.lifetime = rotatingLifetime
	}
	if asked > 0 {
		ca.lifetime = min(ca.lifetime, asked)
	}
	certificate, err := ca.sign(subject{Name: name, Group: groups[role], Client: true}, key, time.Now())
	return certificate, ca.lifetime, err
}
