// Package peer is how one node calls another. On top of the TLS certificate,
// which a copy of the config would carry too, every call proves the caller's
// identity key and names its cluster.
package peer

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"errors"
	"net/netip"
	"slices"
	"strconv"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	grpcpeer "google.golang.org/grpc/peer"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	proofKey   = "keelson-proof-bin"
	clusterKey = "keelson-cluster"
	epochKey   = "keelson-epoch"
	// exportLabel binds a proof to one TLS connection (RFC 5705).
	exportLabel = "EXPORTER-keelson-identity"
)

// Conn is a connection to another node's machine API. It reconnects by itself.
type Conn struct {
	client *client.Client
	proof  grpc.CallOption
	graph  *graph.Graph
	// certificate is the one that the connection shows, every time that it is made.
	certificate []byte
	machineCAs  []string
}

// Dial connects to the named server at addr, or to any server if node is "".
// It reads the node's config, identity and cluster from the graph.
func Dial(ctx context.Context, g *graph.Graph, addr, node string) (*Conn, error) {
	cfg, err := resources.Config.Need(g)
	if err != nil {
		return nil, err
	}
	c, err := client.Dial(ctx, addr, client.AsNode(cfg, node))
	if err != nil {
		return nil, err
	}
	return &Conn{client: c, proof: grpc.PerRPCCredentials(prover{g}), graph: g, certificate: cfg.Secrets.APICertificate, machineCAs: cfg.Trust.MachineCAs}, nil
}

// Outdated reports whether the node has a new certificate, as it gets with new
// roles, or other machine CAs. Only a new connection goes by those.
func (c *Conn) Outdated() bool {
	cfg, _ := resources.Config.Get(c.graph)
	return !bytes.Equal(cfg.Secrets.APICertificate, c.certificate) || !slices.Equal(cfg.Trust.MachineCAs, c.machineCAs)
}

// Close ends the connection and all calls on it.
func (c *Conn) Close() error { return c.client.Close() }

// Invoke implements grpc.ClientConnInterface.
func (c *Conn) Invoke(ctx context.Context, method string, args, reply any, opts ...grpc.CallOption) error {
	return c.client.Conn().Invoke(ctx, method, args, reply, append(opts, c.proof)...)
}

// NewStream implements grpc.ClientConnInterface.
func (c *Conn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	return c.client.Conn().NewStream(ctx, desc, method, append(opts, c.proof)...)
}

type prover struct{ graph *graph.Graph }

func (prover) RequireTransportSecurity() bool { return true }

func (p prover) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	key, err := resources.Identity.Need(p.graph)
	if err != nil {
		return nil, err
	}
	cluster, _ := resources.Cluster.Get(p.graph)
	return Proof{Key: key, Cluster: cluster}.GetRequestMetadata(ctx)
}

// Proof is what Verify checks, as the credentials of a call.
type Proof struct {
	Key     ed25519.PrivateKey
	Cluster resources.ClusterIdentity
}

// RequireTransportSecurity implements credentials.PerRPCCredentials.
func (Proof) RequireTransportSecurity() bool { return true }

// GetRequestMetadata implements credentials.PerRPCCredentials.
func (p Proof) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	request, _ := credentials.RequestInfoFromContext(ctx)
	binding, err := channelBinding(request.AuthInfo)
	if err != nil {
		return nil, err
	}
	return map[string]string{
		proofKey:   string(p.Key[ed25519.SeedSize:]) + string(ed25519.Sign(p.Key, binding)),
		clusterKey: p.Cluster.ID,
		epochKey:   strconv.FormatUint(p.Cluster.Epoch, 10),
	}, nil
}

func channelBinding(auth credentials.AuthInfo) ([]byte, error) {
	info, ok := auth.(credentials.TLSInfo)
	if !ok {
		return nil, errors.New("the connection has no TLS")
	}
	return info.State.ExportKeyingMaterial(exportLabel, nil, 32)
}

// Caller is the node at the other end of a call.
type Caller struct {
	// Name and Roles come from its certificate.
	Name  string
	Roles config.Roles
	// Key is the identity that it proved.
	Key ed25519.PublicKey
	// Cluster is zero for a node that has joined none.
	Cluster resources.ClusterIdentity
	// Address is the one that its connection comes from.
	Address netip.Addr
}

// Verify checks the proof that came with a call, and returns the caller without its name and roles.
func Verify(ctx context.Context, auth credentials.AuthInfo) (Caller, error) {
	first := func(key string) string {
		if values := metadata.ValueFromIncomingContext(ctx, key); len(values) > 0 {
			return values[0]
		}
		return ""
	}
	binding, err := channelBinding(auth)
	if err != nil {
		return Caller{}, err
	}
	proof := []byte(first(proofKey))
	epoch, err := strconv.ParseUint(first(epochKey), 10, 64)
	if err != nil || len(proof) != ed25519.PublicKeySize+ed25519.SignatureSize ||
		!ed25519.Verify(proof[:ed25519.PublicKeySize], binding, proof[ed25519.PublicKeySize:]) {
		return Caller{}, errors.New("the call does not prove a node's identity")
	}
	caller := Caller{Key: proof[:ed25519.PublicKeySize], Cluster: resources.ClusterIdentity{ID: first(clusterKey), Epoch: epoch}}
	if remote, ok := grpcpeer.FromContext(ctx); ok {
		from, _ := netip.ParseAddrPort(remote.Addr.String()) // One that is not TCP's stays zero.
		caller.Address = from.Addr()
	}
	return caller, nil
}

type callerKey struct{}

// WithCaller is for the API's guard, once it has admitted the call.
func WithCaller(ctx context.Context, caller Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

// From returns the node that makes a call. It is zero if a person does.
func From(ctx context.Context) Caller {
	caller, _ := ctx.Value(callerKey{}).(Caller)
	return caller
}
