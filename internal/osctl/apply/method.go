package apply

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// Mode says how nodes take their settings. Trust and secrets always hold at once.
type Mode string

// The modes. The zero value is Auto.
const (
	// Auto is Try for network settings. The node undoes others if they make it unhealthy.
	Auto Mode = "auto"
	// Try also has the node undo the settings unless osctl reaches it again.
	Try Mode = "try"
	// Staged has them wait for the next boot.
	Staged Mode = "staged"
)

// The defaults of Options.
const (
	DefaultTryTimeout    = time.Minute
	DefaultHealthTimeout = 5 * time.Minute
)

// way is how one node takes new settings. Scripts rely on the words.
type way string

const (
	atOnce  way = ""
	guarded way = "guarded"
	tried   way = "try"
	staged  way = "staged"
)

// method is a way, and what goes with it.
type method struct {
	way way
	// turn has a server hold etcd's disruption key.
	turn bool
	// warning says why risky settings get no trial.
	warning string
}

func (m method) onTrial() bool { return m.way == guarded || m.way == tried }

// chooseMethod decides how a node takes u. have is nil for a blank one.
func chooseMethod(mode Mode, have *held, u update) (method, error) {
	if have != nil && !u.newSettings(have) {
		return method{}, nil
	}
	worst := harmless
	for _, c := range u.changes {
		worst = max(worst, c.risk)
	}
	switch obstacle := noWayBack(have, u); {
	case obstacle != "" && (mode == Try || mode == Staged):
		return method{}, fmt.Errorf("--mode %s is not possible, as %s; to apply the change at once and for good, leave out --mode", mode, obstacle)
	case obstacle != "" && worst == cutsOff:
		return method{warning: "the network settings will not be undone if they cut the node off, as " + obstacle}, nil
	case obstacle != "", u.drops:
		return method{}, nil
	case mode == Staged:
		return method{way: staged}, nil
	}
	m := method{turn: u.Settings.Spec.Roles.Server() && slices.ContainsFunc(u.changes, Change.disturbsServer)}
	if mode == Try || worst == cutsOff {
		m.way = tried
	} else if worst == breaks {
		m.way = guarded
	}
	return m, nil
}

// noWayBack says why a node could not go on with its present settings, if that is so.
func noWayBack(have *held, u update) string {
	switch {
	case have == nil:
		return "the node is blank"
	case have.state == nil:
		return "the node's release can neither try nor stage settings (osctl upgrade mends that)"
	case u.places:
		return "the cluster has to hear of these settings before the node can be part of it"
	case !same(have.settings.Spec.Roles, u.Settings.Spec.Roles):
		return "the node's roles change"
	case u.Secrets != nil && have.settings.Spec.Proxy.User() != "" && u.Secrets.ProxyPassword == "":
		return "the proxy's password is taken from the node"
	case u.Secrets != nil && have.settings.LacksRegistryPassword(*u.Secrets) != "":
		return "a registry's password is taken from the node"
	case u.Secrets != nil && have.settings.Backup.S3.Bucket != "" && u.Secrets.S3.AccessKey == "":
		return "the bucket's credentials are taken from the node"
	}
	return ""
}

// request puts signed documents and a method in the node's terms.
func (r *run) request(bundle document.Bundle, m method) *machinev1.ApplyConfigRequest {
	request := &machinev1.ApplyConfigRequest{
		Trust: bundle.Trust, Secrets: bundle.Secrets, Settings: bundle.Settings,
		DryRun: r.DryRun, Origin: r.author.origin, Stage: m.way == staged, TakeTurn: m.turn,
	}
	if m.onTrial() {
		request.ReadySeconds = seconds(r.HealthTimeout)
	}
	if m.way == tried {
		request.ConfirmSeconds = seconds(r.TryTimeout)
	}
	return request
}

func seconds(d time.Duration) uint32 { return uint32(max(min(d, 24*time.Hour)/time.Second, 1)) }

// requests signs a node's update. New trust goes ahead of settings that may be undone,
// with the present ones signed anew, so that these stay valid. Nor does it wait for a turn.
func (r *run) requests(n *node) ([]*machinev1.ApplyConfigRequest, error) {
	docs, m := n.update.Documents, n.method
	// A server that is not ready has nothing to lose, and may be what the key's holder waits for.
	m.turn = m.turn && n.steady()
	whole, err := r.project.Sign(docs)
	if docs.Trust == nil || m.way == atOnce {
		return []*machinev1.ApplyConfigRequest{r.request(whole, m)}, err
	}
	if r.DryRun {
		return []*machinev1.ApplyConfigRequest{r.request(whole, method{})}, err
	}
	docs.Settings = &n.sight.have.settings
	first, firstErr := r.project.Sign(docs)
	return []*machinev1.ApplyConfigRequest{r.request(first, method{}), r.request(document.Bundle{Settings: whole.Settings}, m)}, cmp.Or(err, firstErr)
}

// explain says, for a dry run, what the method means.
func (r *run) explain(m method) string {
	switch m.way {
	case guarded:
		return fmt.Sprintf("the node undoes the settings if it cannot carry them out, or is not ready within %s", r.HealthTimeout)
	case tried:
		return fmt.Sprintf("the settings are tried: the node undoes them if osctl loses it for %s, or if it turns unhealthy", r.TryTimeout)
	case staged:
		return "the settings are staged: they restart nothing, and wait for the next boot"
	case atOnce:
	}
	return m.warning
}
