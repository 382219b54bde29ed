package apply

import (
	"context"

	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// Drift is how the config that a node keeps differs from the files.
type Drift struct {
	// Changes would make the node match. There are none if it does.
	Changes []Change
	// Signer signed the node's settings.
	Signer string
	// Pending is set if the node tries the file's settings now, or has them staged.
	Pending bool
}

// Fields names the first few fields that differ.
func (d Drift) Fields() string { return Summary(d.Changes) }

// FindDrift compares a configured node, which c is connected to, with the files.
// Secrets and CAs are compared only for a person who can open secrets.age.
func FindDrift(ctx context.Context, p *project.Project, name string, c *client.Client) (Drift, error) {
	docs, err := p.Documents(name)
	if err != nil {
		return Drift{}, err
	}
	have, err := readConfig(ctx, c)
	if err != nil {
		return Drift{}, err
	}
	drift := Drift{Changes: settingsChanges(have.settings, *docs.Settings), Signer: have.signer}
	drift.Pending = len(drift.Changes) > 0 && have.awaits(*docs.Settings)
	drift.Changes = append(drift.Changes, trustChanges(have.trust, levelTrust(docs, have.trust))...)
	if docs.Secrets != nil {
		secrets := *docs.Secrets
		if secrets.Generation = have.secretsGeneration; !have.hasSecrets(secrets) {
			drift.Changes = append(drift.Changes, secretsChange)
		}
	}
	return drift, nil
}

// levelTrust returns the files' trust, with the node's in place of what the files do not say.
func levelTrust(docs project.Documents, have document.Trust) document.Trust {
	want := *docs.Trust
	want.Generation, want.Epoch, want.ClusterID = have.Generation, have.Epoch, have.ClusterID
	if docs.Secrets == nil {
		want.Rotations, want.KubernetesCA, want.FrontProxyCA, want.EtcdCA = have.Rotations, have.KubernetesCA, have.FrontProxyCA, have.EtcdCA
	}
	return want
}
