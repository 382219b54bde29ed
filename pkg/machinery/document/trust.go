package document

import (
	"crypto/ed25519"
	"maps"
	"slices"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// Person looks up who holds a key.
func (t Trust) Person(key ed25519.PublicKey) (name string, role config.Access, ok bool) {
	for _, name := range slices.Sorted(maps.Keys(t.People)) {
		if listed, err := identity.ParsePublicKey(t.People[name].Key); err == nil && listed.Equal(key) {
			return name, t.People[name].Role, true
		}
	}
	return "", "", false
}

// OpenTrust checks that a trust document is signed by one of its own admins, and
// names that admin. Whether to believe them is the caller's decision.
func OpenTrust(envelope Envelope) (trust Trust, signer string, err error) {
	if trust, err = Peek[Trust](envelope); err != nil {
		return Trust{}, "", err
	}
	_, s, err := open[Trust](trust, envelope)
	if err != nil {
		return Trust{}, "", err
	}
	signer, _ = trust.signer(s)
	return trust, signer, nil
}

// OpenSettings verifies the settings of any node of this cluster. Fields that
// this release does not know are ignored, as that node may run a newer one.
func (t Trust) OpenSettings(envelope Envelope) (Settings, error) {
	settings, _, err := open[Settings](t, envelope)
	return settings, err
}

// SettingsSigner names who of t's people signed the settings, or returns "".
func (t Trust) SettingsSigner(envelope Envelope) string {
	s, err := unwrap(kindSettings, envelope)
	if err != nil {
		return ""
	}
	signer, _ := t.signer(s)
	return signer
}

// open verifies one envelope against t, and returns its document.
func open[T Document](t Trust, envelope Envelope) (T, signed, error) {
	var zero T
	s, err := unwrap(zero.kind(), envelope)
	if err != nil {
		return zero, s, err
	}
	if err := t.verify(s); err != nil {
		return zero, s, err
	}
	doc, err := decode[T](s)
	return doc, s, err
}

// verify picks the most telling refusal: a document of another cluster has an
// unknown signer too, and an altered one may name another cluster.
func (t Trust) verify(s signed) error {
	signer, altered := t.signer(s)
	if altered {
		return s.kind.altered()
	}
	header, err := s.header()
	if err != nil {
		return err
	}
	switch {
	case header.Cluster != t.Cluster:
		return refuse(ErrForeign, "the %s document is for cluster %.80q, but this node belongs to cluster %q; use that cluster's file, or reset the node",
			s.kind, header.Cluster, t.Cluster)
	case header.TrustID != t.TrustID:
		return refuse(ErrForeign, "the %s document is for another cluster that is also named %q (trust.id %.80q, not %q); use this cluster's file, or reset the node",
			s.kind, t.Cluster, header.TrustID, t.TrustID)
	case signer == "":
		return refuse(ErrUnknownSigner, "the %s document is not signed by anyone in the cluster's trust.people; have an admin sign it, or add the key there first", s.kind)
	case !s.kind.allows(t.People[signer].Role):
		return refuse(ErrWrongRole, "the %s document is signed by %s, whose role %q does not allow that; have an admin run osctl apply-config",
			s.kind, signer, t.People[signer].Role)
	}
	return nil
}

// signer returns who signed s, preferring someone who may. If nobody did,
// altered says whether a signature claims to be from one of the people.
func (t Trust) signer(s signed) (signer string, altered bool) {
	for _, name := range slices.Sorted(maps.Keys(t.People)) {
		key, err := identity.ParsePublicKey(t.People[name].Key)
		switch {
		case err != nil:
			// A later release may list kinds of key that this one cannot use.
		case !s.signedBy(key):
			altered = altered || s.names(key)
		case s.kind.allows(t.People[name].Role):
			return name, false
		default:
			signer = name
		}
	}
	return signer, altered && signer == ""
}

func (k kind) allows(role config.Access) bool {
	return role == config.AccessAdmin || (role == config.AccessSigner && k == kindSettings)
}
