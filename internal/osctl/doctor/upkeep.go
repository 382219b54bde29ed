package doctor

import (
	"fmt"
	"strings"

	"golang.org/x/mod/semver"

	"github.com/keelson-os/keelson/pkg/machinery/client"
)

// versions holds the nodes against the file's image, or else against the newest of them.
func (d *diagnosis) versions() {
	var newest *node
	for _, n := range d.nodes {
		if n.err == nil && (newest == nil || semver.Compare(n.status.GetVersion(), newest.status.GetVersion()) > 0) {
			newest = n
		}
	}
	for _, n := range d.nodes {
		if f := d.version(n, newest); f.Cause != "" {
			if failure := n.status.GetUpgradeFailure(); failure != "" {
				f.Cause += " " + sentence(failure)
			}
			d.report(n.name, f)
		}
	}
}

func (d *diagnosis) version(n, newest *node) Finding {
	f := Finding{Check: "version", Severity: Warning, Mend: "Set image in " + d.file + " to the release that all nodes should run, then run:", Command: "osctl upgrade"}
	running, hash := n.status.GetVersion(), n.status.GetRootHash()
	named := hash != "" && d.image.RootHash != ""
	switch {
	case n.err != nil:
	case named && hash != d.image.RootHash:
		f.Cause = fmt.Sprintf("The node runs %s (%.12s), and %s names %s (%.12s).", running, hash, d.file, d.image.Version, d.image.RootHash)
		f.Mend = "Move it to the file's image:"
	case !named && running != newest.status.GetVersion():
		f.Cause = fmt.Sprintf("The node runs %s, and %s runs %s.", release(n), newest.name, release(newest))
	case n.facts == nil:
		f.Cause = fmt.Sprintf("The node runs %s, which is too old to be examined. Only its status was read.", running)
	}
	return f
}

func release(n *node) string {
	if kubernetes := n.facts.GetKubernetesVersion(); kubernetes != "" {
		return n.status.GetVersion() + " with Kubernetes " + kubernetes
	}
	return n.status.GetVersion()
}

func (d *diagnosis) drift(n *node) {
	f := Finding{
		Check: "drift", Severity: Warning, Cause: fmt.Sprintf("The node's config differs from %s in %s.", d.file, n.drift),
		Mend: "See the difference with --dry-run, and apply the file:", Command: "osctl apply-config" + onNodes,
	}
	switch state := n.status.GetConfig(); {
	case n.uncompared != nil:
		f.Cause = "The node's config cannot be compared with the files: " + sentence(client.Message(n.uncompared))
		f.Mend, f.Command = "Mend that, then compare them:", "osctl apply-config --dry-run"+onNodes
	case n.drift == "":
		return
	case n.pending && state.GetStaged() != 0:
		f.Mend, f.Command = "The file's settings are staged there, and take effect at the next boot:", "osctl reboot"+onNodes
	case n.pending:
		return // The trial is a wait, and ends by itself.
	case state.GetUndoneReason() != "":
		f.Check, f.Cause = "config", "The node has undone its last settings: "+sentence(state.GetUndoneReason())+" "+f.Cause
		f.Mend = "Correct that in the file, then run:"
	}
	d.report(n.name, f)
}

func (d *diagnosis) backups(n *node) {
	notices := n.facts.GetBackupNotices()
	if len(notices) == 0 {
		return
	}
	const command = "osctl backup create"
	said := make([]string, len(notices))
	for i, notice := range notices {
		said[i] = sentence(strings.TrimSuffix(notice, "Try: "+command))
	}
	if cause := d.cause(n.name, uploads); cause != nil {
		cause.Cause += " Backups fail for that."
		return
	}
	d.report(n.name, Finding{
		Check: "backup", Severity: Warning, Cause: strings.Join(said, " "),
		Mend: "Mend what keeps them from being stored, then make one now:", Command: command,
	})
}
