package document

import (
	"crypto/ed25519"
	"crypto/x509"
	"slices"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// Open checks that a bundle is whole, signed by the right people, and all for
// one node. It is the check at every boot, so it leaves validation to Accept: a
// release with stricter rules must still boot what an earlier one accepted.
func Open(bundle Bundle) (*Config, error) {
	if bundle.Version != FormatVersion {
		return nil, versionError("bundle", bundle.Version)
	}
	trust, _, err := OpenTrust(bundle.Trust)
	if err != nil {
		return nil, err
	}
	secrets, _, err := open[Secrets](trust, bundle.Secrets)
	if err != nil {
		return nil, err
	}
	settings, s, err := open[Settings](trust, bundle.Settings)
	if err != nil {
		return nil, err
	}
	if err := refuseUnknownFields(s); err != nil {
		return nil, err
	}
	if settings.Node != secrets.Node {
		return nil, refuse(ErrOtherNode, "the settings are for node %q, but the secrets are for node %q; render both for the same node", settings.Node, secrets.Node)
	}
	cfg := &Config{Trust: trust, Secrets: secrets, Settings: settings, Bundle: bundle}
	if lack := cfg.lacks(); lack != "" {
		return nil, refuse(ErrSecrets, "the secrets of %s lack %s, which it needs with the roles %s; have an admin run osctl apply-config, which sends new secrets",
			settings.Node, lack, settings.Spec.Roles)
	}
	return cfg, nil
}

// lacks names the first secret that the node's roles need and do not have.
func (c *Config) lacks() string {
	roles := c.Settings.Spec.Roles
	switch {
	case roles.Server() && c.Secrets.EtcdCAKey == "":
		return "the etcd CA key"
	case roles.Has(config.RoleControlPlane) && !c.Secrets.ControlPlane.complete():
		return "the control plane's keys"
	case c.Settings.Spec.Encryption == config.EncryptionTPM && c.Secrets.DiskKey == "":
		return "the disk's key"
	case c.Settings.Spec.Proxy.User() != "" && c.Secrets.ProxyPassword == "":
		return "the proxy's password"
	}
	cert, err := x509.ParseCertificate(c.Secrets.APICertificate)
	if err != nil {
		return "an API certificate"
	}
	subject, err := identity.VerifyNode(cert, c.Trust.TrustID, c.Trust.MachineCAs)
	switch {
	case err != nil || subject.Node != c.Settings.Node:
		return "an API certificate for its name from a key in trust.machineCAs"
	case !isPair(c.Secrets.APIKey, subject.Key):
		return "the key of its API certificate"
	case slices.ContainsFunc(roles.Sorted(), func(role config.Role) bool { return !subject.Roles.Has(role) }):
		return "an API certificate that names every role"
	}
	return ""
}

// isPair checks both halves of private: TLS signs with the two together.
func isPair(private ed25519.PrivateKey, public ed25519.PublicKey) bool {
	return len(private) == ed25519.PrivateKeySize && private.Equal(ed25519.NewKeyFromSeed(private.Seed())) && public.Equal(private.Public())
}

const encryptionKeySize = 32

func (s *ControlPlaneSecrets) complete() bool {
	return s != nil && s.KubernetesCAKey != "" && s.FrontProxyCAKey != "" &&
		len(s.ServiceAccountKeys) > 0 && len(s.EncryptionKeys) > 0 &&
		!slices.ContainsFunc(s.EncryptionKeys, func(key EncryptionKey) bool { return len(key.Key) != encryptionKeySize })
}
