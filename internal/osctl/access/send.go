package access

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

var errUnreadable = errors.New("this osctl cannot read the node's config; use an osctl of the node's release")

// heldTrust reads what a node goes by. The connection has proved who the node is.
func heldTrust(ctx context.Context, c *client.Client) (document.Trust, *machinev1.GetConfigResponse, error) {
	held, err := c.GetConfig(ctx, &machinev1.GetConfigRequest{})
	if err != nil {
		return document.Trust{}, nil, err
	}
	trust, err := document.Peek[document.Trust](held.GetTrust())
	if err != nil {
		return trust, nil, errUnreadable
	}
	return trust, held, nil
}

// sendTo changes the node's own trust document, and so waits for no other node.
func (c Change) sendTo(ctx context.Context, p *project.Project, router *reach.Router, node string) (o outcome, err error) {
	step := "unchanged"
	err = router.Call(ctx, node, func(conn *client.Client) error {
		trust, held, err := heldTrust(ctx, conn)
		if err != nil {
			return err
		}
		if p.Cluster.Nodes[node].Roles.Server() {
			defer func() { o.joined = reach.Joined(ctx, conn) }()
		}
		people, promoted, demoted := c.apply(trust.People)
		if maps.Equal(people, trust.People) {
			return nil
		}
		trust.People, trust.Generation = people, trust.Generation+1
		docs, err := accompany(p, trust, held, promoted || demoted)
		if err != nil {
			return err
		}
		// These are set first, for a node that takes the change and whose answer is lost.
		o, step = outcome{changed: true, demoted: demoted}, "changed"
		if docs.Settings != nil {
			step = fmt.Sprintf("changed; it keeps the settings that %s had signed, so compare them with the file: osctl apply-config --dry-run", c.Name)
		}
		bundle, err := p.Sign(docs)
		if err == nil {
			_, err = conn.ApplyConfig(ctx, &machinev1.ApplyConfigRequest{Trust: bundle.Trust, Secrets: bundle.Secrets, Settings: bundle.Settings})
		}
		return err
	})
	if errors.Is(err, client.ErrBlank) {
		step, err = "blank, so it trusts nobody yet", nil
	}
	if err == nil {
		c.Progress.Step(node, step)
	}
	return o, err
}

// accompany adds the documents that a node could no longer verify under the new trust.
func accompany(p *project.Project, trust document.Trust, held *machinev1.GetConfigResponse, adminsChange bool) (project.Documents, error) {
	docs := project.Documents{Trust: &trust}
	settings, err := document.Peek[document.Settings](held.GetSettings())
	if err != nil {
		return docs, errUnreadable
	}
	if _, err := trust.OpenSettings(held.GetSettings()); err != nil {
		docs.Settings = &settings
	}
	// A former admin may have signed the secrets, and a new one needs the copy of secrets.age that goes in backups.
	if adminsChange {
		if docs.Secrets = p.SecretsFor(trust, settings); docs.Secrets != nil {
			docs.Secrets.Generation = held.GetSecretsGeneration() + 1
		}
	}
	return docs, nil
}
