package doctor

// deployed gives each failure one finding, however many control planes report it.
func (d *diagnosis) deployed(n *node) {
	for _, failure := range n.status.GetDeploy().GetFailures() {
		d.report(n.name, Finding{
			Check: "deploy", Severity: Warning, Cause: sentence(failure),
			Mend: "It is tried again every few minutes. Mend the cause, and have it tried now:", Command: "osctl apply-config",
		})
	}
}
