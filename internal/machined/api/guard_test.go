package api

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	accessv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/access/v1"
	containersv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/containers/v1"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	rolloutv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/rollout/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

const debugCall = containersv1.ContainerService_Debug_FullMethodName

func TestRevocationEndsCallsThatAreUnderWay(t *testing.T) {
	for name, c := range map[string]struct {
		method string
		role   config.Access
		// block returns only once the call has ended.
		block func(context.Context, grpc.ServerStream) error
	}{
		"waiting for input": {debugCall, "", func(_ context.Context, s grpc.ServerStream) error { return s.RecvMsg(&emptypb.Empty{}) }},
		"demoted":           {debugCall, config.AccessOperator, func(_ context.Context, s grpc.ServerStream) error { return s.RecvMsg(&emptypb.Empty{}) }},
		"sending to a client that does not read": {machinev1.MachineService_Logs_FullMethodName, "", func(_ context.Context, s grpc.ServerStream) (err error) {
			for err == nil {
				err = s.SendMsg(wrapperspb.Bytes(make([]byte, 32<<10)))
			}
			return err
		}},
		"a long change": {rolloutv1.RolloutService_Drain_FullMethodName, "", func(ctx context.Context, _ grpc.ServerStream) error {
			<-ctx.Done()
			return ctx.Err()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			running, freed := make(chan struct{}), make(chan struct{})
			n := newGate(t, func(ctx context.Context, s grpc.ServerStream) error {
				close(running)
				defer close(freed)
				return c.block(ctx, s)
			})
			conn := n.dial("admin")
			stream := n.open(conn, c.method, n.request(c.method))
			if c.method != debugCall {
				n.must(stream.CloseSend())
			}
			<-running
			n.setRole("admin", c.role)
			select {
			case <-freed:
			case <-time.After(recheckInterval / 2):
				t.Fatal("the handler still runs")
			}
			if err := drain(stream); status.Code(err) != codes.PermissionDenied {
				t.Errorf("the open call ended with %v", err)
			}
			if err := n.call(conn, c.method, n.request(c.method)); status.Code(err) != codes.PermissionDenied {
				t.Errorf("a new call on the open connection ended with %v", err)
			}
		})
	}
}

func TestRevocationLeavesOtherPeoplesCallsAlone(t *testing.T) {
	running := make(chan struct{})
	n := newGate(t, func(ctx context.Context, s grpc.ServerStream) error {
		close(running)
		return errors.Join(s.RecvMsg(&emptypb.Empty{}), ctx.Err())
	})
	stream := n.open(n.dial("admin"), debugCall, &containersv1.DebugRequest{})
	<-running
	n.setRole("reader", "")
	n.must(stream.SendMsg(&emptypb.Empty{}))
	if err := drain(stream); !errors.Is(err, io.EOF) {
		t.Errorf("the call ended with %v", err)
	}
}

func TestADebugSessionIsRecordedBeforeItRuns(t *testing.T) {
	var n *gate
	n = newGate(t, func(_ context.Context, s grpc.ServerStream) error {
		if all := n.records(); len(all) != 1 || all[0].GetDetail() != "image=tools:1" || all[0].GetCommand() != `sh -c "ip a"` {
			t.Errorf("before the session runs, the log has %v", all)
		}
		return errors.Join(s.RecvMsg(&containersv1.DebugRequest{}), errors.New("no such image"))
	})
	stream := n.open(n.dial("admin"), debugCall, &containersv1.DebugRequest{Step: &containersv1.DebugRequest_Start{
		Start: &containersv1.DebugStart{Image: "tools:1", Command: []string{"sh", "-c", "ip a"}},
	}})
	n.must(stream.SendMsg(&containersv1.DebugRequest{Step: &containersv1.DebugRequest_Stdin{Stdin: []byte("typed")}}))
	_ = drain(stream)
	all := n.records()
	if !slices.Equal(resultsOf(all, "Debug"), []accessv1.AuditResult{begun, failed}) || len(all) != 2 {
		t.Fatalf("the log has %v", all)
	}
	if r := all[1]; r.GetId() != all[0].GetId() || r.GetPerson() != "admin" || r.GetReason() != "no such image" ||
		r.GetCommand() != all[0].GetCommand() || !strings.HasPrefix(r.GetKey(), "SHA256:") {
		t.Errorf("the last record is %v", r)
	}
}

func TestACallerWhoHangsUpIsNoFailure(t *testing.T) {
	running := make(chan struct{})
	n := newGate(t, func(ctx context.Context, _ grpc.ServerStream) error {
		close(running)
		<-ctx.Done()
		return ctx.Err()
	})
	conn := n.dial("admin")
	n.open(conn, debugCall, &containersv1.DebugRequest{})
	<-running
	n.must(conn.Close())
	for len(n.records()) < 2 {
		time.Sleep(time.Millisecond)
	}
	if r := n.records()[1]; r.GetResult() != accessv1.AuditResult_AUDIT_RESULT_CLOSED {
		t.Errorf("the record is %v", r)
	}
}

func TestADryRunIsRecordedOnlyIfRefused(t *testing.T) {
	n := newGate(t, func(context.Context, grpc.ServerStream) error { return nil })
	for _, who := range []string{"signer", "reader"} {
		_ = n.call(n.dial(who), machinev1.MachineService_ApplyConfig_FullMethodName, &machinev1.ApplyConfigRequest{DryRun: true})
	}
	if all := n.records(); len(all) != 1 || all[0].GetPerson() != "reader" || all[0].GetDetail() != "dry_run=true" {
		t.Errorf("the log has %v", all)
	}
}

func TestAnOrdinaryTLSClientVerifiesTheNode(t *testing.T) {
	n := newGate(t, nil)
	handshake := func(pinned string, name string) error {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM([]byte(pinned))
		raw, err := n.connect(t.Context(), "")
		n.must(err)
		defer func() { _ = raw.Close() }()
		return tls.Client(raw, &tls.Config{RootCAs: roots, ServerName: name, NextProtos: []string{"h2"}}).HandshakeContext(t.Context())
	}
	reply, err := accessServer{graph: n.guard.graph}.ServerCertificate(t.Context(), nil)
	n.must(err)
	n.must(handshake(reply.GetCertificate(), reply.GetServerName()))
	if handshake(reply.GetCertificate(), identity.ServerName("n2")) == nil {
		t.Error("the node passed for another")
	}
}
