package api

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"maps"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/keelson-os/keelson/internal/cluster/join"
	"github.com/keelson-os/keelson/internal/cluster/recovery"
	"github.com/keelson-os/keelson/internal/machined/audit"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/upgrade"
	accessv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/access/v1"
	tunnelv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/tunnel/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// servedCalls returns the real server's own list, by service.
func servedCalls() map[string]grpc.ServiceInfo {
	machine := &Machine{Cluster: &join.Server{}, Upgrade: &upgrade.Node{}, Recovery: &recovery.Server{}}
	return newServer(machine, tunnelv1.UnimplementedTunnelServiceServer{}).GetServiceInfo()
}

func keyOf(name string) ed25519.PrivateKey {
	seed := sha256.Sum256([]byte(name))
	return ed25519.NewKeyFromSeed(seed[:])
}

func publicKeyOf(name string) string {
	return identity.FormatPublicKey(keyOf(name).Public().(ed25519.PublicKey))
}

// gate is a node's real TLS, guard and audit log. Behind it every call of the real server
// only runs handle, since the real handlers would reboot or wipe the machine that tests them.
type gate struct {
	t        *testing.T
	guard    guard
	listener *bufconn.Listener
	config   atomic.Pointer[document.Config]
	wake     atomic.Pointer[func()]
	// handle runs once the first request has come. stream is nil in a unary call.
	handle func(ctx context.Context, stream grpc.ServerStream) error
}

// newGate trusts one person for each role, who has the role's name.
func newGate(t *testing.T, handle func(context.Context, grpc.ServerStream) error) *gate {
	g, err := graph.New()
	dir := t.TempDir()
	n := &gate{t: t, guard: guard{graph: g, log: &audit.Log{Dir: func() string { return dir }}}, listener: bufconn.Listen(1 << 16), handle: handle}
	n.must(err)
	cfg := &document.Config{Trust: document.Trust{Header: document.Header{TrustID: "ours"}, MachineCAs: []string{publicKeyOf("ca")}, People: map[string]config.Person{}}}
	for _, role := range []string{"admin", "signer", "operator", "reader", "backup", "future"} {
		cfg.Trust.People[role] = config.Person{Role: config.Access(role), Key: publicKeyOf(role)}
	}
	cfg.Settings.Node = "n1"
	cfg.Secrets.APIKey, cfg.Secrets.APICertificate, err = identity.IssueNode(keyOf("ca"), "ours", "n1", config.AllRoles())
	n.must(err)
	n.config.Store(cfg)
	n.must(g.Add(graph.Controller{Name: "config", Outputs: graph.Kinds{resources.Config}, Reconcile: func(_ context.Context, tx *graph.Tx) error {
		n.wake.Store(new(tx.Wake))
		resources.Config.Set(tx, n.config.Load())
		return nil
	}}))
	go func() { _ = g.Run(t.Context()) }()
	n.awaitConfig()

	server := guardedServer(n.guard)
	for service, info := range servedCalls() {
		server.RegisterService(n.standIn(service, info), nil)
	}
	go func() { _ = server.Serve(n.listener) }()
	t.Cleanup(server.GracefulStop)
	return n
}

func (n *gate) standIn(service string, info grpc.ServiceInfo) *grpc.ServiceDesc {
	desc := &grpc.ServiceDesc{ServiceName: service}
	for _, m := range info.Methods {
		method := "/" + service + "/" + m.Name
		if m.IsClientStream || m.IsServerStream {
			desc.Streams = append(desc.Streams, grpc.StreamDesc{StreamName: m.Name, ClientStreams: true, ServerStreams: true, Handler: func(_ any, stream grpc.ServerStream) error {
				if err := stream.RecvMsg(n.request(method)); err != nil {
					return err
				}
				return n.handle(stream.Context(), stream)
			}})
			continue
		}
		desc.Methods = append(desc.Methods, grpc.MethodDesc{MethodName: m.Name, Handler: func(_ any, ctx context.Context, decode func(any) error, guarded grpc.UnaryServerInterceptor) (any, error) { //nolint:revive // gRPC sets this order.
			request := n.request(method)
			if err := decode(request); err != nil {
				return nil, err
			}
			return guarded(ctx, request, &grpc.UnaryServerInfo{FullMethod: method}, func(ctx context.Context, _ any) (any, error) { return &emptypb.Empty{}, n.handle(ctx, nil) })
		}})
	}
	return desc
}

// request returns an empty one of the method's type.
func (n *gate) request(method string) proto.Message {
	found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(strings.ReplaceAll(method[1:], "/", ".")))
	n.must(err)
	input, err := protoregistry.GlobalTypes.FindMessageByName(found.(protoreflect.MethodDescriptor).Input().FullName())
	n.must(err)
	return input.New().Interface()
}

func (n *gate) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *gate) awaitConfig() {
	for cfg, _ := resources.Config.Get(n.guard.graph); cfg != n.config.Load(); cfg, _ = resources.Config.Get(n.guard.graph) {
		time.Sleep(time.Millisecond)
	}
}

// setRole revokes the person if role is empty.
func (n *gate) setRole(name string, role config.Access) {
	cfg := *n.config.Load()
	cfg.Trust.People = maps.Clone(cfg.Trust.People)
	if cfg.Trust.People[name] = (config.Person{Role: role, Key: publicKeyOf(name)}); role == "" {
		delete(cfg.Trust.People, name)
	}
	n.config.Store(&cfg)
	(*n.wake.Load())()
	n.awaitConfig()
}

func (n *gate) connect(ctx context.Context, _ string) (net.Conn, error) {
	return n.listener.DialContext(ctx)
}

func (n *gate) dial(person string) *grpc.ClientConn {
	c, err := client.Dial(n.t.Context(), "n1", client.AsPerson(keyOf(person), "ours", []string{publicKeyOf("ca")}, "n1"), client.WithDialer(n.connect))
	n.must(err)
	n.t.Cleanup(func() { _ = c.Close() })
	return c.Conn()
}

// open starts a call of any kind: on the wire, a unary one is a stream with one request.
func (n *gate) open(conn *grpc.ClientConn, method string, request proto.Message) grpc.ClientStream {
	ctx, cancel := context.WithTimeout(n.t.Context(), time.Minute)
	n.t.Cleanup(cancel)
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	n.must(err)
	_ = stream.SendMsg(request) // Receiving tells why this failed.
	return stream
}

// call returns how the call ended, which is io.EOF if all went well.
func (n *gate) call(conn *grpc.ClientConn, method string, request proto.Message) error {
	stream := n.open(conn, method, request)
	n.must(stream.CloseSend())
	return drain(stream)
}

func drain(stream grpc.ClientStream) (err error) {
	for err == nil {
		err = stream.RecvMsg(&emptypb.Empty{})
	}
	return err
}

func (n *gate) records() (all []*accessv1.AuditRecord) {
	n.must(n.guard.log.Read(time.Time{}, func(r *accessv1.AuditRecord) error {
		all = append(all, r)
		return nil
	}))
	return all
}
