package apply

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/osctl/reach"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// Applied is the outcome of a config that the node kept.
const Applied = "applied"

// Record is a config that a node was given. Scripts rely on its names.
type Record struct {
	Generation        uint64 `json:"generation"`
	TrustGeneration   uint64 `json:"trustGeneration"`
	SecretsGeneration uint64 `json:"secretsGeneration"`
	// Time is by the node's clock. It is not known of a config from before the node kept a history.
	Time time.Time `json:"time,omitzero"`
	// Signer signed the settings, and TrustSigner the trust document.
	Signer      string `json:"signer"`
	TrustSigner string `json:"trustSigner"`
	// Outcome is applied, tried, staged or undone, and Reason says why it was undone.
	Outcome string `json:"outcome"`
	Reason  string `json:"reason,omitempty"`
	// Changes are those from the config that the node had. The oldest record has none.
	Changes []Change `json:"changes"`

	trust    document.Trust
	settings document.Settings
	origin   string
	// local is Time by this machine's clock, and errs on the early side.
	local time.Time
}

// Since lists the changes from an earlier config to this one.
func (r Record) Since(earlier Record) []Change {
	changes := append(settingsChanges(earlier.settings, r.settings), trustChanges(earlier.trust, r.trust)...)
	if r.SecretsGeneration != earlier.SecretsGeneration {
		changes = append(changes, secretsChange)
	}
	return changes
}

// ReadHistory returns a node's recent configs, the oldest first.
func ReadHistory(ctx context.Context, c *client.Client) ([]Record, error) {
	ctx, cancel := context.WithTimeout(ctx, reach.QueryTimeout)
	defer cancel()
	asked := time.Now()
	reply, err := c.ConfigHistory(ctx, &machinev1.ConfigHistoryRequest{})
	if status.Code(err) == codes.Unimplemented {
		return nil, errors.New("the node's release keeps no history; run: osctl upgrade")
	}
	records, kept := make([]Record, len(reply.GetRecords())), -1
	for i, wire := range reply.GetRecords() {
		r := &records[i]
		if err := r.read(wire); err != nil {
			return nil, err
		}
		if age := time.Duration(reply.GetNow() - wire.GetTime()); wire.GetTime() != 0 && age >= 0 {
			r.local = asked.Add(-age)
		}
		if kept >= 0 {
			r.Changes = append(r.Changes, r.Since(records[kept])...)
		}
		if r.Outcome == Applied {
			kept = i
		}
	}
	return records, err
}

func (r *Record) read(wire *machinev1.ConfigRecord) error {
	trust, trustSigner, trustErr := document.OpenTrust(wire.GetTrust())
	settings, settingsErr := document.Peek[document.Settings](wire.GetSettings())
	if trustErr != nil || settingsErr != nil {
		return errors.New("this osctl cannot read the node's history; use an osctl of the node's release")
	}
	*r = Record{
		Generation: settings.Generation, TrustGeneration: trust.Generation, SecretsGeneration: wire.GetSecretsGeneration(),
		Signer: trust.SettingsSigner(wire.GetSettings()), TrustSigner: trustSigner, Outcome: wire.GetOutcome(), Reason: wire.GetReason(),
		Changes: []Change{}, trust: trust, settings: settings, origin: wire.GetOrigin(),
	}
	if wire.GetTime() != 0 {
		r.Time = time.Unix(0, wire.GetTime()).UTC().Truncate(time.Second)
	}
	return nil
}

// Author names who made the record's changes.
func (r Record) Author() string {
	for _, c := range r.Changes {
		if isSetting(c) {
			return r.Signer
		}
	}
	if len(r.Changes) > 0 {
		return r.TrustSigner
	}
	return r.Signer
}
