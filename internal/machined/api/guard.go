package api

import (
	"cmp"
	"context"
	"crypto/x509"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	grpcpeer "google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/cluster/peer"
	"github.com/keelson-os/keelson/internal/cluster/registry"
	"github.com/keelson-os/keelson/internal/machined/audit"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// recheckInterval is how long a stream outlasts the access of a caller who is no person.
const recheckInterval = 10 * time.Second

// guard checks every call against the access table, and writes the audit log.
type guard struct {
	graph    *graph.Graph
	registry *registry.Registry
	log      *audit.Log
}

func deny(format string, args ...any) error {
	return status.Errorf(codes.PermissionDenied, format, args...)
}

func (g guard) unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	caller, err := g.check(ctx, info.FullMethod)
	e := g.newEntry(ctx, info.FullMethod, err)
	if err != nil {
		e.describe(request)
		return nil, e.end(err)
	}
	ctx, cancel := context.WithCancelCause(peer.WithCaller(ctx, caller))
	defer cancel(nil)
	// Only changes, such as a drain, last long enough to be worth watching.
	if e != nil && isPerson(ctx) {
		go func() { cancel(g.revocation(ctx, info.FullMethod)) }()
	}
	e.begin(request)
	reply, err := handler(ctx, request)
	if err != nil {
		err = cmp.Or(revoked(ctx), err)
	}
	return reply, e.end(err)
}

func (g guard) stream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	caller, err := g.check(stream.Context(), info.FullMethod)
	e := g.newEntry(stream.Context(), info.FullMethod, err)
	if err != nil {
		return e.end(err)
	}
	ctx, cancel := context.WithCancelCause(peer.WithCaller(stream.Context(), caller))
	defer cancel(nil)
	guarded := guardedStream{ServerStream: stream, ctx: ctx, entry: e}
	if !isPerson(ctx) {
		go func() {
			g.recheck(ctx, info.FullMethod)
			cancel(nil)
		}()
		return e.end(handler(server, guarded))
	}
	// Only the end of the call frees a handler that waits to send or to receive, so it runs aside.
	ended := make(chan error, 2)
	go func() { ended <- handler(server, guarded) }()
	go func() {
		if refusal := g.revocation(ctx, info.FullMethod); refusal != nil {
			cancel(refusal)
			ended <- refusal
		}
	}()
	err = <-ended
	return e.end(cmp.Or(revoked(ctx), err))
}

// revocation returns the refusal as soon as a new config ends a person's right to a call, or nil once ctx ends.
func (g guard) revocation(ctx context.Context, method string) (refusal error) {
	_ = g.graph.Inspect(ctx, resources.Config.Describe(), true, func(graph.View) error { // It fails only with ctx.
		_, refusal = g.check(ctx, method)
		return refusal
	})
	return refusal
}

// revoked returns the refusal that has ended ctx, if one has.
func revoked(ctx context.Context) error {
	if cause := context.Cause(ctx); status.Code(cause) == codes.PermissionDenied {
		return cause
	}
	return nil
}

// recheck returns once a node or a claimant has lost its right to a call, or ctx ends.
func (g guard) recheck(ctx context.Context, method string) {
	for allowed := true; allowed; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(recheckInterval):
		}
		_, err := g.check(ctx, method)
		allowed = status.Code(err) != codes.PermissionDenied
	}
}

type guardedStream struct {
	grpc.ServerStream
	ctx   context.Context
	entry *entry
}

func (s guardedStream) Context() context.Context { return s.ctx }

func (s guardedStream) RecvMsg(request any) error {
	// What arrived before a revocation is not carried out after it.
	if err := cmp.Or(s.ServerStream.RecvMsg(request), revoked(s.ctx)); err != nil {
		return err
	}
	s.entry.begin(request)
	return nil
}

func callerAuth(ctx context.Context) credentials.TLSInfo {
	remote, _ := grpcpeer.FromContext(ctx)
	return remote.AuthInfo.(credentials.TLSInfo)
}

// callerCertificate returns the one whose key the client has proved to hold.
func callerCertificate(ctx context.Context) *x509.Certificate {
	return callerAuth(ctx).State.PeerCertificates[0]
}

func isPerson(ctx context.Context) bool {
	return identity.Describe(callerCertificate(ctx)).Kind == identity.KindPerson
}

// check returns the caller if it is a node, and a zero one if it is a person.
func (g guard) check(ctx context.Context, method string) (peer.Caller, error) {
	cert, allowed := callerCertificate(ctx), access[method]
	cfg, configured := resources.Config.Get(g.graph)
	switch {
	case !configured:
		return peer.Caller{}, g.checkClaimant(cert, allowed)
	case identity.Describe(cert).Kind == identity.KindNode:
		return g.checkNode(ctx, cfg.Trust, callerAuth(ctx), cert, allowed)
	}
	return peer.Caller{}, checkPerson(cfg.Trust, identity.Describe(cert), allowed)
}

func (g guard) checkClaimant(cert *x509.Certificate, allowed audience) error {
	if lock, locked := resources.Locked.Get(g.graph); locked {
		if allowed&unlockers == 0 || !identity.IsClaimant(lock.Code, cert) {
			return deny("the node's disk is locked; open it with: osctl unlock")
		}
		return nil
	}
	if code, ok := resources.ClaimCode.Get(g.graph); !ok || !identity.IsClaimant(code, cert) {
		return deny("the node is blank, and obeys only the claim code on its console")
	}
	if allowed&claimants == 0 {
		return deny("the node is blank; configure it first with: osctl apply-config")
	}
	return nil
}

// requireAdmin is for the part of a call that the call's other roles may not have.
func requireAdmin(ctx context.Context, g *graph.Graph) error {
	cfg, configured := resources.Config.Get(g)
	if !configured {
		return deny("this is for admins, and the node has no config that names any")
	}
	return checkPerson(cfg.Trust, identity.Describe(callerCertificate(ctx)), admins)
}

func checkPerson(trust document.Trust, subject identity.Subject, allowed audience) error {
	if subject.Kind != identity.KindPerson {
		return deny("the node is configured, and no longer obeys a claim code; use its cluster's file")
	}
	if subject.TrustID != trust.TrustID {
		return deny("the node belongs to another cluster; check the address, and which cluster file is in use")
	}
	name, role, known := trust.Person(subject.Key)
	switch {
	case !known:
		return deny("your key %s is not in the node's trust.people; ask an admin for access, with: osctl access request", identity.Fingerprint(subject.Key))
	case allowed&audienceOf[role] != 0:
		return nil
	}
	return deny("%s has the role %s, which does not allow this; ask an admin", name, role)
}

func (g guard) checkNode(ctx context.Context, trust document.Trust, auth credentials.AuthInfo, cert *x509.Certificate, allowed audience) (peer.Caller, error) {
	subject, err := identity.VerifyNode(cert, trust.TrustID, trust.MachineCAs)
	if err != nil {
		return peer.Caller{}, deny("%v", err)
	}
	if allowed&nodes == 0 {
		return peer.Caller{}, deny("this call is for people, not for nodes")
	}
	caller, err := peer.Verify(ctx, auth)
	if err != nil {
		return peer.Caller{}, deny("%v", err)
	}
	caller.Name, caller.Roles = subject.Node, subject.Roles
	ours, _ := resources.Cluster.Get(g.graph)
	switch {
	case allowed&visitors != 0:
		return caller, nil
	case caller.Cluster.ID != "" && caller.Cluster.ID == ours.ID && caller.Cluster.Epoch != ours.Epoch:
		return peer.Caller{}, deny("the cluster was restored, and %s or this node has yet to hear of it", caller.Name)
	case caller.Cluster.ID != "" && caller.Cluster != ours:
		return peer.Caller{}, deny("%s belongs to another cluster that was made from the same files; reset it to have it join this one", caller.Name)
	case allowed&candidates != 0:
		return caller, nil
	}
	return caller, g.checkPin(ctx, caller)
}

// checkPin needs no quorum to say yes. Before it says no it asks etcd, since the mirror may lag.
func (g guard) checkPin(ctx context.Context, caller peer.Caller) error {
	if records, _ := resources.Records.Get(g.graph); registry.Pins(records[caller.Name], caller.Key) {
		return nil
	}
	record, err := g.registry.Get(ctx, caller.Name)
	if err != nil {
		return status.Error(codes.FailedPrecondition, err.Error())
	}
	if !registry.Pins(record, caller.Key) {
		return deny("the cluster has not admitted this machine as %s", caller.Name)
	}
	return nil
}
