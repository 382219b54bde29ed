package doctor

import "strings"

// addons reports each add-on whose part keeps failing. The node says so only in a notice.
func (d *diagnosis) addons(n *node) {
	const command = "osctl logs addons"
	for _, notice := range n.status.GetNotices() {
		// Without an apiserver they all fail, and its absence is named where it begins.
		if cause, ours := strings.CutSuffix(notice, " See: "+command); ours && len(n.facts.GetApiservers()) > 0 && d.cause(n.name, exitsOf("addons")) == nil {
			d.report(n.name, Finding{
				Check: "addon", Severity: Warning, Cause: sentence(cause),
				Mend: "It is tried again by itself. Its log has more:", Command: command + " --tail 50" + onNode,
			})
		}
	}
}
