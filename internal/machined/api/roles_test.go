package api

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	accessv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/access/v1"
)

// rights says in its own words, and not by way of the table, who may make each call.
// Every call that the server has must be here. Those marked with * go in the audit log.
var rights = map[string]string{
	"admin signer operator reader backup": `Status ListBackups Relay ServerCertificate Check List Watch ServerReflectionInfo`,
	"admin signer operator reader": `GetConfig ConfigHistory Get Logs ListImages ListNodes Slots Survey
		Processes Mounts DiskUsage Sockets Routes Graph ListContainers Examine Probe Sample KubernetesCredential*`,
	"admin signer":   `ApplyConfig* ConfirmConfig* Hold Release HandOver*`,
	"admin operator": `RestartService* Reboot*`,
	"admin backup":   `Backup* Download*`,
	"admin": `Shutdown* Reset* RemoveNode* LoadImages* RemoveImage* ListFiles* ReadFile* Capture* ContainerLogs* Debug* AuditLog
		Stage* Activate* Snapshot* Drain* Uncordon* Data Seed* Holdouts Reencrypt* ForgetCAs*`,
	// These are for nodes, or for whoever has the key of a locked one.
	"": `Describe Admit AddLearner SignKubelet Connect Etcd Unlock`,
}

func rightsOf(t *testing.T, call string) (roles []string, audited bool) {
	for who, calls := range rights {
		for _, listed := range strings.Fields(calls) {
			if name, audited := strings.CutSuffix(listed, "*"); name == call {
				return strings.Fields(who), audited
			}
		}
	}
	t.Fatalf("%s is served, and this test does not say who may call it", call)
	return nil, false
}

func TestEveryCallWithEveryRole(t *testing.T) {
	// "future" has a role of some later release, and "stranger" is not listed at all.
	for _, who := range []string{"admin", "signer", "operator", "reader", "backup", "future", "stranger"} {
		t.Run(who, func(t *testing.T) {
			var reached atomic.Bool
			n := newGate(t, func(context.Context, grpc.ServerStream) error {
				reached.Store(true)
				return nil
			})
			conn := n.dial(who)
			for service, info := range servedCalls() {
				for _, m := range info.Methods {
					roles, audited := rightsOf(t, m.Name)
					method, before := "/"+service+"/"+m.Name, len(n.records())
					err := n.call(conn, method, n.request(method))
					ran, want := reached.Swap(false), []accessv1.AuditResult{refused}
					if !slices.Contains(roles, who) {
						if ran || status.Code(err) != codes.PermissionDenied {
							t.Errorf("%s: ran %t and ended with %v; want it refused", method, ran, err)
						}
					} else if want = nil; !ran || !errors.Is(err, io.EOF) {
						t.Errorf("%s: ran %t and ended with %v; want it allowed", method, ran, err)
					} else if audited {
						want = []accessv1.AuditResult{begun, done}
					}
					all := n.records()
					if got := resultsOf(all, m.Name); len(all)-before != len(want) || !slices.Equal(got, want) {
						t.Errorf("%s: the audit log has %v, want %v", method, got, want)
					}
				}
			}
		})
	}
}

const (
	begun   = accessv1.AuditResult_AUDIT_RESULT_UNSPECIFIED
	done    = accessv1.AuditResult_AUDIT_RESULT_OK
	failed  = accessv1.AuditResult_AUDIT_RESULT_FAILED
	refused = accessv1.AuditResult_AUDIT_RESULT_REFUSED
)

// resultsOf drops repeats, as both versions of reflection have a call of the same name.
func resultsOf(records []*accessv1.AuditRecord, call string) (results []accessv1.AuditResult) {
	for _, r := range records {
		if r.GetCall() == call {
			results = append(results, r.GetResult())
		}
	}
	return slices.Compact(results)
}
