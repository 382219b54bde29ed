package harness

import "github.com/keelson-os/keelson/test/terminal"

// OsctlOnTerminal starts osctl on a pseudo-terminal of the given size.
func (c *Cluster) OsctlOnTerminal(columns, rows int, args ...string) *terminal.Terminal {
	c.t.Helper()
	screen := terminal.Start(c.t, c.command(c.t.Context(), "osctl", args...), columns, rows)
	screen.Patience = c.Patience
	return screen
}
