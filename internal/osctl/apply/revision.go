package apply

import (
	"cmp"
	"slices"

	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// version is one set of manifests and charts, which a node holds or the cluster follows.
type version struct {
	revision uint64
	digest   string
}

// versions lists those that a node knows of.
func (s sight) versions() (known []version) {
	if s.have == nil {
		return nil
	}
	for _, settings := range []*document.Settings{&s.have.settings, s.have.pending} {
		if settings != nil && settings.Deploy != nil {
			known = append(known, version{settings.Deploy.Revision, settings.Deploy.Digest()})
		}
	}
	if state := s.status.GetDeploy(); state != nil {
		known = append(known, version{state.GetRevision(), state.GetDigest()})
	}
	return known
}

// deployed returns what a node says of the manifests and charts, if that speaks of the config that it holds.
func (s sight) deployed() *machinev1.DeployState {
	state := s.status.GetDeploy()
	if s.have == nil || state.GetGeneration() < s.have.settings.Generation || state.GetSecretsGeneration() != s.have.secretsGeneration {
		return nil
	}
	return state
}

// revisions places the file's manifests and charts among the others.
type revisions struct {
	// least is the lowest that the cluster would follow, and next is what a node is sent.
	least, next uint64
}

// plan never lowers them, as a node may be out of sight for a moment.
func (r revisions) plan(digest string, known []version) revisions {
	for _, v := range known {
		if r.next = max(r.next, v.revision); v.digest != digest {
			r.least = max(r.least, v.revision+1)
		}
	}
	r.next = max(r.next, r.least, 1)
	return r
}

// planRevisions also has an earlier failure tried again at once, since whoever applies the file again has mended its cause.
func (r *run) planRevisions() {
	var known []version
	for _, n := range r.nodes {
		known = append(known, n.sight.versions()...)
		state := n.sight.deployed()
		if r.AwaitDeploy && r.revisions.next == 0 && n.selected && state.GetSettled() && len(state.GetFailures()) > 0 {
			r.revisions.least = max(r.revisions.least, state.GetRevision()+1)
		}
	}
	r.revisions = r.revisions.plan(r.declared, known)
}

// planDeploy returns the section that a control plane should have. reason is set if
// it has to be sent although the node's declarations are the file's.
//
// Only a section that is there and empty removes anything. It goes once that is done.
func planDeploy(g goal, was *document.Deploy) (want *document.Deploy, reason string) {
	want = g.docs.Settings.Deploy
	same := was.Digest() == want.Digest()
	switch {
	case want == nil && was == nil && (!g.raises || g.deployed.GetDigest() == ""):
		return nil, ""
	case want == nil && same && g.raises && cleared(g.deployed):
		return nil, "forget the manifests and charts, which are removed"
	case same && was != nil && !g.outranks(was):
		return was, ""
	case same:
		reason = "have the manifests and charts applied again"
	}
	want = new(*cmp.Or(want, &document.Deploy{}))
	want.Revision = g.revisions.next
	return want, reason
}

// outranks reports whether held declarations have to be sent again, at a higher revision.
func (g goal) outranks(held *document.Deploy) bool {
	return g.raises && held != nil && held.Revision < g.revisions.least
}

func cleared(state *machinev1.DeployState) bool {
	return state.GetSettled() && state.GetDigest() == "" && len(state.GetFailures()) == 0
}

// succeed places the declarations of settings that are rendered for a node after those that it knows of.
func succeed(settings *document.Settings, s sight) {
	known := s.versions()
	if settings.Deploy == nil && !slices.ContainsFunc(known, func(v version) bool { return v.digest != "" }) {
		return
	}
	settings.Deploy = cmp.Or(settings.Deploy, &document.Deploy{})
	settings.Deploy.Revision = revisions{}.plan(settings.Deploy.Digest(), known).next
}
