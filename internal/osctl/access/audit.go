package access

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keelson-os/keelson/internal/osctl/reach"
	accessv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/access/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

// Entry is one call in a node's audit log. Scripts rely on the JSON.
type Entry struct {
	Time    time.Time `json:"time"`
	Node    string    `json:"node"`
	Person  string    `json:"person"`
	Role    string    `json:"role"`
	Key     string    `json:"key"`
	Address string    `json:"address"`
	Call    string    `json:"call"`
	Detail  string    `json:"detail,omitempty"`
	Command string    `json:"command,omitempty"`
	Result  string    `json:"result"`
	Reason  string    `json:"reason,omitempty"`
	Omitted uint32    `json:"omitted,omitempty"`
}

var results = map[accessv1.AuditResult]string{
	accessv1.AuditResult_AUDIT_RESULT_UNSPECIFIED: "unfinished",
	accessv1.AuditResult_AUDIT_RESULT_OK:          "ok",
	accessv1.AuditResult_AUDIT_RESULT_FAILED:      "failed",
	accessv1.AuditResult_AUDIT_RESULT_REFUSED:     "refused",
	accessv1.AuditResult_AUDIT_RESULT_CLOSED:      "closed",
}

// Audit returns the nodes' entries, oldest first, and with a since of zero all of them. An error may come with some.
func Audit(ctx context.Context, router *reach.Router, nodes []string, since time.Duration) ([]Entry, error) {
	calls := make([]map[string]*accessv1.AuditRecord, len(nodes))
	err := reach.Each(nodes, func(i int, node string) error {
		calls[i] = map[string]*accessv1.AuditRecord{}
		return router.Call(ctx, node, func(c *client.Client) error { return readAudit(ctx, c, since, calls[i]) })
	})
	entries := []Entry{}
	for i, node := range nodes {
		for _, r := range calls[i] {
			entries = append(entries, Entry{
				Time: r.GetTime().AsTime(), Node: node, Person: r.GetPerson(), Role: r.GetRole(), Key: r.GetKey(), Address: r.GetAddress(), Call: r.GetCall(),
				Detail: r.GetDetail(), Command: r.GetCommand(), Result: cmp.Or(results[r.GetResult()], "unknown"), Reason: r.GetReason(), Omitted: r.GetOmitted(),
			})
		}
	}
	slices.SortStableFunc(entries, func(a, b Entry) int { return a.Time.Compare(b.Time) })
	return entries, err
}

// readAudit keeps, of a call's two records, the one with its result.
func readAudit(ctx context.Context, c *client.Client, since time.Duration, calls map[string]*accessv1.AuditRecord) error {
	stream, err := accessv1.NewAccessServiceClient(c.Conn()).AuditLog(ctx, &accessv1.AuditLogRequest{Since: durationpb.New(since)})
	for err == nil {
		var reply *accessv1.AuditLogResponse
		reply, err = stream.Recv()
		if r := reply.GetRecord(); r != nil && calls[r.GetId()].GetResult() == accessv1.AuditResult_AUDIT_RESULT_UNSPECIFIED {
			calls[r.GetId()] = r
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
