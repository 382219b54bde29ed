package reach

import (
	"context"
	"errors"
	"fmt"

	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// NoCodeError means that none of the claim codes at hand is the node's.
type NoCodeError struct{ error }

func (e NoCodeError) Unwrap() error { return e.error }

// UseClaims has Connect, Call and Follow go on to Claim when they find a node
// blank, and to DialLocked when it is locked. The given codes replace those that follow from the secrets.
func (r *Router) UseClaims(given map[string]identity.ClaimCode) { r.claims, r.claiming = given, true }

// Claim connects to a blank node: with its given code, or else with its own from
// the secrets, or that of the cluster's media.
func (r *Router) Claim(ctx context.Context, node string, given map[string]identity.ClaimCode) (*client.Client, error) {
	if code, ok := given[node]; ok {
		c, err := r.claimWith(ctx, node, code)
		if errors.Is(err, client.ErrWrongClaimCode) {
			err = NoCodeError{err}
		}
		return c, err
	}
	for _, owner := range []string{node, project.AnyNode} {
		code, err := r.project.ClaimCode(owner)
		if err != nil {
			return nil, NoCodeError{fmt.Errorf("the node is blank, and %w", err)}
		}
		if c, err := r.claimWith(ctx, node, code); !errors.Is(err, client.ErrWrongClaimCode) {
			return c, err
		}
	}
	return nil, NoCodeError{fmt.Errorf("the node is blank, and has a claim code of its own; read it from the node's console, and add: --claim %s=CODE", node)}
}

func (r *Router) claimWith(ctx context.Context, node string, code identity.ClaimCode) (*client.Client, error) {
	if r.Address(node) == "" {
		// Dialling no host means this one.
		return nil, noRoute(fmt.Sprintf("it is blank, and has no address; boot it with its bundle, or say where it is: --at %s=ADDRESS", node))
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return client.Dial(ctx, r.Address(node), client.AsClaimant(code), client.WithDialer(r.connect))
}

// DialLocked connects to a node whose disk is locked.
func (r *Router) DialLocked(ctx context.Context, node string) (*client.Client, error) {
	key, err := r.project.DiskKey(node)
	if err != nil {
		return nil, fmt.Errorf("its disk is locked, and %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return client.Dial(ctx, r.Address(node), client.AsUnlocker(key), client.WithDialer(r.connect))
}
