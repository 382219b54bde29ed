package apply

import (
	"cmp"
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// author is who applies, and from which copy of the cluster file.
type author struct {
	key ed25519.PublicKey
	// origin stands for this machine and the file's path, and gives neither away.
	origin string
	// edited is when the file was last written.
	edited time.Time
}

func authorOf(p *project.Project) author {
	// Whatever of these is not known only makes the author look like somebody else.
	host, _ := os.Hostname()
	path, _ := filepath.Abs(p.File)
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	sum := sha256.Sum256([]byte(host + "\x00" + path))
	a := author{origin: fmt.Sprintf("%x", sum[:8]), edited: time.Now()}
	if info, err := os.Stat(path); err == nil {
		a.edited = info.ModTime()
	}
	if key, err := p.Key(); err == nil {
		a.key, _ = key.Private.Public().(ed25519.PublicKey)
	}
	return a
}

// knows reports whether the author's file can be taken to have held the record's config.
// One person may have several copies, and has then edited this one since.
func (a author) knows(r Record) bool {
	name, _, _ := r.trust.Person(a.key)
	return r.origin == a.origin || name == r.Author() && a.edited.After(r.local)
}

// overlooked finds the latest record that the author has not seen, and some of whose
// changes the given ones would take back. Those are what a stale file looks like.
func overlooked(history []Record, a author, changes []Change) (Record, []Change) {
	for _, r := range slices.Backward(history) {
		if r.Outcome != Applied || len(r.Changes) == 0 {
			continue
		}
		if a.knows(r) {
			// A change of trust alone may have left the settings as others had made them.
			if slices.ContainsFunc(r.Changes, isSetting) {
				break
			}
			continue
		}
		lost := slices.DeleteFunc(slices.Clone(r.Changes), func(theirs Change) bool {
			return theirs.Note != "" || !slices.ContainsFunc(changes, func(ours Change) bool {
				return ours.Field == theirs.Field && (ours.was == theirs.want && ours.want == theirs.was || drops(ours, theirs))
			})
		})
		if len(lost) > 0 {
			return r, lost
		}
	}
	return Record{}, nil
}

// drops reports whether ours removes a manifest or a chart that theirs added, however it was edited since.
func drops(ours, theirs Change) bool {
	return theirs.From == "(none)" && ours.To == "(none)" && (strings.HasPrefix(ours.Field, "manifests.") || strings.HasPrefix(ours.Field, "charts."))
}

func isSetting(c Change) bool { return c.Field != "secrets" && !strings.HasPrefix(c.Field, "trust.") }

func (r Record) credit() string {
	words := fmt.Sprintf("generation %d, signed by %s", r.Generation, cmp.Or(r.Author(), "someone who is no longer trusted"))
	if !r.Time.IsZero() {
		words += " at " + r.Time.Format(time.RFC3339)
	}
	return words
}

// credit says who made the node's latest config.
func (h *held) credit() string {
	for _, r := range slices.Backward(h.history) {
		if r.Reason == "" {
			return r.credit()
		}
	}
	return Record{Generation: h.settings.Generation, Signer: h.signer}.credit()
}

func (r *run) checkStale(n *node) error {
	if err := r.checkNewcomer(n); err != nil || !r.RefuseStale || n.sight.have == nil {
		return err
	}
	return r.checkOverlooked(n.sight.have, n.update.changes)
}

// checkNewcomer guards a node's first manifests and charts. The whole cluster would
// follow them, and the node has no history to show that they are stale.
func (r *run) checkNewcomer(n *node) error {
	sent := n.update.Settings
	if !r.RefuseStale || sent == nil || sent.Deploy == nil || n.declarations() != nil {
		return nil
	}
	var latest *node
	for _, other := range r.nodes {
		if held := other.declarations(); held != nil && (latest == nil || held.Revision > latest.declarations().Revision) {
			latest = other
		}
	}
	if latest == nil {
		return nil
	}
	changes := deployChanges(latest.declarations(), sent.Deploy)
	if latest.selected || len(changes) == 0 {
		return r.checkOverlooked(latest.sight.have, changes)
	}
	return fmt.Errorf("not applied: the whole cluster would follow the manifests and charts of %s, which differ from those that %s has:\n  %s\nBring the file up to date, or apply it to %[2]s too",
		r.project.File, latest.name, list(changes, Change.Explained, "\n  "))
}

func (n *node) declarations() *document.Deploy {
	if n.sight.have == nil {
		return nil
	}
	return n.sight.have.settings.Deploy
}

func (r *run) checkOverlooked(have *held, changes []Change) error {
	theirs, lost := overlooked(have.history, r.author, changes)
	if len(lost) == 0 {
		return nil
	}
	return fmt.Errorf("not applied: %s lacks a change that was made since (%s):\n  %s\nBring the file up to date. To take that change back on purpose, add --overwrite",
		r.project.File, theirs.credit(), list(lost, Change.String, "\n  "))
}

func rivalError(have *held, changes []Change) error {
	return fmt.Errorf("someone else applied another config meanwhile (%s). Yours differs from it in:\n  %s\nBring the cluster file up to date, and apply it again",
		have.credit(), list(changes, Change.String, "\n  "))
}
