package apply

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/keelson-os/keelson/internal/osctl/project"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// held is the config of a node that is not blank.
type held struct {
	trust             document.Trust
	settings          document.Settings
	secretsGeneration uint64
	secretsDigest     []byte
	// older marks a release from before backups, whose digest leaves out their secrets.
	older bool
	// signer signed the settings.
	signer string
	// state is nil for a release that can neither try nor stage settings.
	state *machinev1.ConfigState
	// pending are the settings that are tried or staged.
	pending *document.Settings
	// history is read only from a node that the run may change.
	history []Record
}

// highest returns the generation that new settings have to be above.
func (h *held) highest() uint64 { return max(h.settings.Generation, h.state.GetHighest()) }

// awaits reports whether the node tries these settings, or has them staged.
func (h *held) awaits(want document.Settings) bool {
	return h.pending != nil && len(settingsChanges(*h.pending, want)) == 0
}

func (h *held) hasSecrets(secrets document.Secrets) bool {
	if h.older {
		secrets.Sealed, secrets.S3 = nil, document.S3Credentials{}
	}
	return bytes.Equal(document.Digest(secrets), h.secretsDigest)
}

// errNeedsAdmin means that settings alone do not make the node match the file.
var errNeedsAdmin = errors.New("only an admin can make this change")

// goal is what one node should end up with.
type goal struct {
	// docs come from the files, and have no meaningful generation.
	docs project.Documents
	// trust is the same for all nodes, generation included.
	trust   document.Trust
	founder string
	// refound says that every etcd node answers and none has a cluster, so
	// nothing happens until the founder's own settings name it.
	refound bool
	// admission is the lowest generation that the cluster takes from this node.
	admission uint64
	// recorded is the generation of the node's record in the data that is being
	// restored. That may be another machine's, so the node goes above it.
	recorded uint64
	// stage is set if it is enough for the node to have the settings staged.
	stage bool
	// deployed is what the node says of the manifests and charts. raises allows an update for their revision alone.
	deployed  *machinev1.DeployState
	revisions revisions
	raises    bool
}

// update is what to send to one node.
type update struct {
	project.Documents
	// changes say why, for people. There are none if the node matches.
	changes []Change
	// edited is set if the file's settings or trust differ from the node's.
	edited bool
	// newServers is set if the node's list of servers changes.
	newServers bool
	// newLinks is set if its links do, which may cut it off for a moment.
	newLinks bool
	// places is set if the settings also decide the node's place in the cluster.
	places bool
	// drops is set if they only take the place of others that are tried or staged.
	drops bool
	// revises is set if they carry the same manifests and charts at another revision.
	revises bool
}

func (u update) newSettings(have *held) bool {
	return u.Settings != nil && u.Settings.Generation > have.settings.Generation
}

func (u update) empty() bool { return len(u.changes) == 0 }

// planTrust gives the trust document one generation for the whole cluster: the
// highest one held, or the next if any node holds something else under it.
func planTrust(want document.Trust, holdings []document.Trust) document.Trust {
	for _, have := range holdings {
		if have.Epoch > want.Epoch {
			want.Epoch, want.ClusterID = have.Epoch, have.ClusterID
		}
		want.Generation = max(want.Generation, have.Generation)
	}
	if slices.ContainsFunc(holdings, func(have document.Trust) bool { return have.Generation == want.Generation && !same(have, want) }) {
		want.Generation++
	}
	return want
}

// checkKeys fails if an admin's secrets.age is not the one that a node's keys came from, nor a later one.
func checkKeys(want, have document.Trust) error {
	const advice = "get the current files from version control, or from the newest backup with: osctl restore --files-only"
	switch {
	case have.Rotations > want.Rotations:
		return fmt.Errorf("%s is older than the cluster's last key rotation; %s", project.SecretsFileName, advice)
	case have.Rotations == want.Rotations && want.Rotations > 0 && (have.KubernetesCA != want.KubernetesCA || have.EtcdCA != want.EtcdCA):
		return fmt.Errorf("the node has the keys of another rotation than the one in %s; %s", project.SecretsFileName, advice)
	}
	return nil
}

// plan decides what to send to a node. have is nil for a blank one.
func plan(g goal, have *held) (update, error) {
	admin := g.docs.Secrets != nil
	if have == nil {
		if !admin {
			return update{}, errNeedsAdmin
		}
		settings := *g.docs.Settings
		settings.Founder, settings.Generation = g.founder, max(settings.Generation, g.recorded+1)
		settings.Deploy, _ = planDeploy(g, nil)
		return update{
			Documents: project.Documents{Trust: &g.trust, Secrets: g.docs.Secrets, Settings: &settings},
			changes:   []Change{{Note: "claim the blank node as " + settings.Spec.Roles.String(), Effect: "starts its services"}},
		}, nil
	}
	u := planSettings(g, have)
	if !admin {
		if !same(levelTrust(g.docs, have.trust), have.trust) {
			return update{}, errNeedsAdmin
		}
		return u, nil
	}
	secrets := *g.docs.Secrets
	secrets.Generation = have.secretsGeneration
	if !have.hasSecrets(secrets) {
		secrets.Generation++
		u.Secrets, u.changes = &secrets, append(u.changes, secretsChange)
	}
	if !same(g.trust, have.trust) {
		edits := trustChanges(have.trust, g.trust)
		u.changes, u.edited = append(u.changes, edits...), u.edited || len(edits) > 0
		if len(edits) == 0 {
			u.changes = append(u.changes, Change{Field: "trust", Note: "brought to the cluster's generation"})
		}
		if have.older && u.Secrets == nil {
			// What it holds may differ in what its digest leaves out.
			secrets.Generation++
		}
		// The new trust may drop whoever signed the other two, so they are signed anew.
		u.Trust, u.Secrets = &g.trust, &secrets
		if u.Settings == nil {
			u.Settings = &have.settings
		}
	}
	return u, nil
}

func planSettings(g goal, have *held) update {
	was, want := have.settings, *g.docs.Settings
	u := update{changes: settingsChanges(was, want), newServers: !same(was.Servers, want.Servers), newLinks: !same(was.Spec.Links, want.Spec.Links)}
	u.edited = !u.empty()
	for _, reason := range placing(g, was) {
		u.changes, u.places = append(u.changes, Change{Note: reason}), true
	}
	revise := ""
	if want.Spec.Roles.Has(config.RoleControlPlane) {
		want.Deploy, revise = planDeploy(g, was.Deploy)
	}
	switch isStaged := have.state.GetStaged() != 0; {
	case !u.places && have.awaits(want) && isStaged == g.stage:
		if !g.outranks(have.pending.Deploy) {
			return update{}
		}
		// The trial may be waiting for a chart that the cluster will not take at this revision.
		u.edited, u.revises = false, true
	case u.empty() && have.pending != nil:
		u.changes, u.drops = []Change{{Note: fmt.Sprintf("drop generation %d, which the node has yet to keep", have.pending.Generation)}}, true
	case u.empty() && revise != "":
		u.changes, u.revises = []Change{{Note: revise}}, true
	}
	if !u.empty() {
		want.Generation, want.Founder = max(have.highest()+1, g.admission, g.recorded+1), g.founder
		u.Settings = &want
	}
	return u
}

// placing lists the reasons for new settings that have nothing to do with the file.
func placing(g goal, was document.Settings) (reasons []string) {
	if g.admission > was.Generation {
		reasons = append(reasons, "admit it in place of the earlier machine of this name")
	}
	if g.recorded >= was.Generation {
		reasons = append(reasons, "raise its generation above the backup's")
	}
	if self := g.docs.Settings.Node; g.refound && g.founder == self && was.Founder != self {
		reasons = append(reasons, "let it found the cluster")
	} else if g.refound && g.founder != self && was.Founder == self {
		reasons = append(reasons, "leave the founding to "+g.founder)
	}
	return reasons
}

// same compares as the nodes do, by what is signed.
func same[T any](a, b T) bool { return bytes.Equal(encode(a), encode(b)) }

func encode[T any](value T) []byte {
	data, _ := json.Marshal(value) // Documents were decoded from JSON or YAML, and so encode.
	return data
}
