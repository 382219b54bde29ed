package api

import (
	"context"
	"crypto/rand"
	"net"
	"path"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"
	grpcpeer "google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keelson-os/keelson/internal/machined/audit"
	"github.com/keelson-os/keelson/internal/machined/resources"
	accessv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/access/v1"
	recoveryv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/recovery/v1"
	rolloutv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/rollout/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// The shares of the audit log that are no role's.
const (
	shareClaimant    = "claimant"
	shareStrangers   = "strangers"
	shareCredentials = "credentials"
)

// routine calls are closed to readers, but change nothing that lasts and reveal no secret. osctl repeats most of them.
var routine = []string{
	accessv1.AccessService_AuditLog_FullMethodName,
	recoveryv1.RecoveryService_Data_FullMethodName,
	recoveryv1.RecoveryService_Holdouts_FullMethodName,
	rolloutv1.RolloutService_Hold_FullMethodName,
	rolloutv1.RolloutService_Release_FullMethodName,
}

// recorded reports whether a call goes in the audit log even if it is allowed.
// Going by what a reader may not do keeps a new call from being forgotten.
func recorded(method string) bool {
	return method == accessv1.AccessService_KubernetesCredential_FullMethodName ||
		(access[method]&(readers|nodes) == 0 && !slices.Contains(routine, method))
}

// entry follows one call into the audit log. A nil one records nothing.
type entry struct {
	log    *audit.Log
	share  string
	people map[string]config.Person
	// hungUp returns an error once the caller has gone.
	hungUp func() error

	// mu is needed because a handler may outlast the call of someone who was revoked.
	mu           sync.Mutex
	record       *accessv1.AuditRecord
	begun, ended bool
}

// newEntry returns nil for a call that is not recorded. refusal is the guard's verdict.
func (g guard) newEntry(ctx context.Context, method string, refusal error) *entry {
	if refusal == nil && !recorded(method) {
		return nil
	}
	subject := identity.Describe(callerCertificate(ctx))
	// A node that is turned away keeps asking, and says so in its own status.
	if subject.Kind == identity.KindNode && access[method]&nodes != 0 {
		return nil
	}
	r := &accessv1.AuditRecord{Id: rand.Text()[:12], Time: timestamppb.Now(), Key: identity.Fingerprint(subject.Key), Call: path.Base(method)}
	if remote, ok := grpcpeer.FromContext(ctx); ok {
		r.Address, _, _ = net.SplitHostPort(remote.Addr.String())
	}
	e := &entry{log: g.log, share: shareStrangers, record: r, hungUp: ctx.Err}
	if cfg, configured := resources.Config.Get(g.graph); configured {
		name, role, _ := cfg.Trust.Person(subject.Key)
		r.Person, r.Role, e.people = name, string(role), cfg.Trust.People
		if audienceOf[role] != 0 {
			e.share = r.GetRole()
		}
	} else if refusal == nil {
		r.Role, e.share = shareClaimant, shareClaimant
	}
	if refusal == nil && method == accessv1.AccessService_KubernetesCredential_FullMethodName {
		e.share = shareCredentials
	}
	return e
}

// describe spends no work on what a stranger has sent.
func (e *entry) describe(request any) {
	if message, ok := request.(proto.Message); ok && e != nil && e.share != shareStrangers {
		e.record.Detail, e.record.Command = audit.Describe(message, e.people)
	}
}

// begin takes the call's first request, before it is carried out: the node may not live to see the end.
func (e *entry) begin(request any) {
	if e == nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.begun || e.ended {
		return
	}
	if dry, ok := request.(interface{ GetDryRun() bool }); ok && dry.GetDryRun() {
		e.ended = true
		return
	}
	e.begun = true
	e.describe(request)
	e.log.Add(e.share, e.record)
}

// end returns the call's error.
func (e *entry) end(err error) error {
	if e == nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ended {
		return err
	}
	e.ended, e.record.Reason = true, status.Convert(err).Message()
	switch {
	case err == nil:
		e.record.Result = accessv1.AuditResult_AUDIT_RESULT_OK
	case status.Code(err) == codes.PermissionDenied:
		e.record.Result = accessv1.AuditResult_AUDIT_RESULT_REFUSED
	// gRPC fails a send a moment before it ends the context.
	case e.hungUp() != nil, e.record.GetReason() == "transport is closing":
		e.record.Result, e.record.Reason = accessv1.AuditResult_AUDIT_RESULT_CLOSED, ""
	default:
		e.record.Result = accessv1.AuditResult_AUDIT_RESULT_FAILED
	}
	e.log.Add(e.share, e.record)
	return err
}
