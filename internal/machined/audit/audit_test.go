package audit

import (
	"bytes"
	"crypto/ed25519"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	accessv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/access/v1"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newLog also returns what goes to machined's log.
func newLog(t *testing.T) (*Log, *bytes.Buffer) {
	var logged bytes.Buffer
	was, dir := slog.Default(), t.TempDir()
	slog.SetDefault(slog.New(slog.NewTextHandler(&logged, nil)))
	t.Cleanup(func() { slog.SetDefault(was) })
	return &Log{Dir: func() string { return dir }}, &logged
}

func ids(t *testing.T, l *Log, from time.Time) (all []string) {
	t.Helper()
	must(t, l.Read(from, func(r *accessv1.AuditRecord) error {
		all = append(all, r.GetId())
		return nil
	}))
	return all
}

func TestAShareIsBoundedAndDropsOnlyItsOwnOldest(t *testing.T) {
	l, _ := newLog(t)
	l.Add("admin", &accessv1.AuditRecord{Id: "admin's"})
	const n = 500
	long := strings.Repeat("é", 5000)
	for i := range n {
		l.Add("operator", &accessv1.AuditRecord{Id: strconv.Itoa(i), Detail: long, Command: long, Reason: long})
	}
	var size int64
	files, err := os.ReadDir(l.Dir())
	must(t, err)
	for _, file := range files {
		info, err := file.Info()
		must(t, err)
		size += info.Size()
	}
	kept := ids(t, l, time.Time{})
	if size > 2*fileSize+100 || size < fileSize || !slices.Contains(kept, "admin's") || slices.Contains(kept, "0") {
		t.Errorf("%d bytes hold %v", size, kept)
	}
	for i := n - len(kept) + 1; i < n; i++ {
		if !slices.Contains(kept, strconv.Itoa(i)) {
			t.Errorf("record %d is missing, and older ones are kept", i)
		}
	}
}

func TestAPowerCutCostsOnlyTheRecordThatWasBeingWritten(t *testing.T) {
	l, _ := newLog(t)
	l.Add("admin", &accessv1.AuditRecord{Id: "a"})
	path := filepath.Join(l.Dir(), "audit-admin.log")
	whole, err := os.ReadFile(path)
	must(t, err)
	for cut := range whole {
		for _, rest := range [][]byte{whole[:cut], make([]byte, cut)} {
			must(t, os.WriteFile(path, slices.Concat(whole, rest), 0o600))
			l.Add("admin", &accessv1.AuditRecord{Id: "b"})
			if got := ids(t, l, time.Time{}); !slices.Equal(got, []string{"a", "b"}) {
				t.Fatalf("after %q the log has %v", rest, got)
			}
		}
	}
}

func TestStoredFormats(t *testing.T) {
	l, _ := newLog(t)
	path := filepath.Join(l.Dir(), "audit-admin.log")
	must(t, os.WriteFile(path, []byte(`{"version":1,"record":{"id":"old","time":{"seconds":100},"call":"Reboot","result":1,"added":true}}`), 0o600))
	l.Add("admin", &accessv1.AuditRecord{Id: "new", Time: timestamppb.Now()})
	if all, recent := ids(t, l, time.Unix(100, 0)), ids(t, l, time.Unix(101, 0)); len(all) != 2 || !slices.Equal(recent, []string{"new"}) {
		t.Errorf("got %v, and of late %v", all, recent)
	}
	must(t, os.WriteFile(path, []byte(`{"version":2,"record":[]}`), 0o600))
	if err := l.Read(time.Time{}, nil); err == nil || !strings.Contains(err.Error(), "has format 2") {
		t.Errorf("a later format gave %v", err)
	}
}

func TestAFloodOfRefusalsIsCounted(t *testing.T) {
	l, _ := newLog(t)
	refuse := func(share string) *accessv1.AuditRecord {
		r := &accessv1.AuditRecord{Id: share, Result: accessv1.AuditResult_AUDIT_RESULT_REFUSED}
		l.Add(share, r)
		return r
	}
	for range 2 * refusalBurst {
		refuse("strangers")
	}
	stored := len(ids(t, l, time.Time{}))
	refuse("reader")
	if !slices.Contains(ids(t, l, time.Time{}), "reader") {
		t.Error("strangers hid a reader's refusal")
	}
	l.refusals["strangers"].Limiter = rate.NewLimiter(rate.Inf, 0)
	if omitted := int(refuse("strangers").GetOmitted()); omitted == 0 || stored+omitted != 2*refusalBurst {
		t.Errorf("%d were stored and %d omitted", stored, omitted)
	}
}

func TestTheLogThatReadersGetLacksCommandsAndReasons(t *testing.T) {
	l, logged := newLog(t)
	l.Add("admin", &accessv1.AuditRecord{Person: "ada", Call: "Debug", Detail: "image=db", Command: "login hunter2", Reason: "hunter2 failed", Result: accessv1.AuditResult_AUDIT_RESULT_FAILED})
	if text := logged.String(); strings.Contains(text, "hunter2") || !strings.Contains(text, `person=ada role="" from="" call=Debug detail="image=db" result=failed`) {
		t.Errorf("machined's log has %s", text)
	}
}

func TestDescribe(t *testing.T) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	header := document.Header{Version: document.FormatVersion, Cluster: "lab", TrustID: "id", Generation: 4}
	people := map[string]config.Person{"ada": {Role: "admin"}, "bob": {Role: "admin"}, "ci": {Role: "signer"}}
	trust, err := document.Sign(document.Trust{Header: header, People: map[string]config.Person{"ada": {Role: "admin"}, "bob": {Role: "reader"}}}, key)
	must(t, err)
	secrets, err := document.Sign(document.Secrets{Header: header, DiskKey: "hunter2"}, key)
	must(t, err)
	for want, request := range map[string]proto.Message{
		"":                          &machinev1.UnlockRequest{Key: "hunter2"},
		"service=etcd force=true":   &machinev1.RestartServiceRequest{Service: "etcd", Force: true},
		`service="etcd force=true"`: &machinev1.RestartServiceRequest{Service: "etcd force=true"},
		`volumes=a,"b\n"`:           &machinev1.ResetRequest{Volumes: []string{"a", "b\n"}},
		"trust=0 settings=0":        &machinev1.ApplyConfigRequest{Trust: []byte("hunter2"), Settings: []byte("hunter2")},
		"trust=4 secrets=4 revoke=ci grant=bob:reader": &machinev1.ApplyConfigRequest{Trust: trust, Secrets: secrets},
	} {
		if got, command := Describe(request, people); got != want || command != "" {
			t.Errorf("got %q and %q, want %q", got, command, want)
		}
	}
}
