package document

import (
	"bytes"
	"errors"
	"slices"
)

// Accept decides what a node that holds current does with an update. A nil
// current is a blank node, which needs all three documents; any other keeps
// those that the update leaves out. If nothing changes, next is current.
func Accept(current *Config, update Bundle) (next *Config, changed bool, err error) {
	// An update that arrives as separate envelopes has no version of its own.
	if update.Version == 0 {
		update.Version = FormatVersion
	}
	if current == nil {
		next, err = Open(update)
	} else {
		next, err = current.apply(update)
	}
	if err != nil {
		return nil, false, err
	}
	if current != nil && samePayloads(current.Bundle, next.Bundle) {
		return current, false, nil
	}
	if err := next.validate(current); err != nil {
		return nil, false, err
	}
	return next, true, nil
}

func (c *Config) apply(update Bundle) (*Config, error) {
	trust, err := c.nextTrust(&update)
	if err != nil {
		return nil, err
	}
	if _, err := succeed(trust, c.Secrets, c.Bundle.Secrets, &update.Secrets); err != nil {
		return nil, err
	}
	settings, err := succeed(trust, c.Settings, c.Bundle.Settings, &update.Settings)
	if err != nil {
		return nil, err
	}
	was, now := c.Settings.Network, settings.Network
	if !slices.Equal(was.PodCIDR, now.PodCIDR) {
		return nil, refuse(ErrImmutable, "network.podCIDR cannot change from %s to %s, as pods hold addresses from it; put it back, or reset the nodes and make a new cluster", was.PodCIDR, now.PodCIDR)
	}
	if !slices.Equal(was.ServiceCIDR, now.ServiceCIDR) {
		return nil, refuse(ErrImmutable, "network.serviceCIDR cannot change from %s to %s, as Services hold addresses from it; put it back, or reset the nodes and make a new cluster", was.ServiceCIDR, now.ServiceCIDR)
	}
	return Open(update)
}

func (c *Config) nextTrust(update *Bundle) (Trust, error) {
	trust, err := succeed(c.Trust, c.Trust, c.Bundle.Trust, &update.Trust)
	if err != nil {
		return Trust{}, err
	}
	if trust.Epoch < c.Trust.Epoch {
		return Trust{}, refuse(ErrOlderEpoch, "the trust document has epoch %d, but the cluster was since restored and is at epoch %d; run osctl apply-config with the current files", trust.Epoch, c.Trust.Epoch)
	}
	if trust.Rotations < c.Trust.Rotations {
		return Trust{}, refuse(ErrOlderKeys, "the trust document was made from a secrets.age that is older than the cluster's last key rotation; get the current files, and run the command again")
	}
	// The next boot has only the new document to check its signature against.
	if _, _, err := open[Trust](trust, update.Trust); err != nil {
		return Trust{}, refuse(errors.Unwrap(err), "the new trust document no longer names its own signer as an admin; have an admin who stays run osctl apply-config")
	}
	return trust, nil
}

// succeed checks the envelope that is offered in place of the one held, and
// returns its document. If none is offered, it fills in the one held.
func succeed[T Document](trust Trust, old T, held Envelope, offered *Envelope) (T, error) {
	k := old.kind()
	if len(*offered) == 0 {
		*offered = held
		if _, _, err := open[T](trust, held); err != nil {
			return old, refuse(errors.Unwrap(err), "the new trust document no longer allows the key that signed this node's %s; send the %s with it, signed again by an admin", k, k)
		}
		return old, nil
	}
	doc, _, err := open[T](trust, *offered)
	if err != nil {
		return old, err
	}
	was, now := old.header(), doc.header()
	switch {
	case now.Node != was.Node:
		return old, refuse(ErrOtherNode, "the %s document is for node %q, but this is node %q; render it for this node, or check the addresses in the cluster file", k, now.Node, was.Node)
	case now.Generation < was.Generation:
		return old, refuse(ErrOlder, "the %s document is older than the node's: generation %d, and the node has %d; render it again from the current cluster file", k, now.Generation, was.Generation)
	case now.Generation == was.Generation && !samePayload(k, held, *offered):
		return old, refuse(ErrConflict, "the node already has a different %s document of generation %d, so someone else applied a change; bring the cluster file up to date and apply it again", k, now.Generation)
	}
	return doc, nil
}

// samePayloads ignores signatures: two admins who apply one file make one config.
func samePayloads(a, b Bundle) bool {
	return samePayload(kindTrust, a.Trust, b.Trust) &&
		samePayload(kindSecrets, a.Secrets, b.Secrets) &&
		samePayload(kindSettings, a.Settings, b.Settings)
}

func samePayload(k kind, a, b Envelope) bool {
	first, errFirst := unwrap(k, a)
	second, errSecond := unwrap(k, b)
	return errFirst == nil && errSecond == nil && bytes.Equal(first.payload, second.payload)
}
