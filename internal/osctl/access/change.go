package access

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// Change gives one person a role, or with none revokes them. It touches nobody else and
// no setting, so neither an old checkout nor an unfinished edit rides along with it.
type Change struct {
	Name string
	Role config.Access
	// Key may be empty for someone whom the file lists.
	Key string
	// FilesOnly leaves the nodes to the next apply-config.
	FilesOnly bool
	Progress  *cli.Progress
	Out       io.Writer

	// standby is the name that the person's second key has during a rotation of theirs.
	standby  string
	rotating bool
}

// apply returns the people after the change, and whether it makes or unmakes an admin.
func (c Change) apply(people map[string]config.Person) (next map[string]config.Person, promoted, demoted bool) {
	next = maps.Clone(people)
	wasAdmin := false
	for name, person := range people {
		// A node may know the key by a name that the file has since changed.
		if name == c.Name || name == c.standby || identity.SameKey(person.Key, c.Key) {
			wasAdmin = wasAdmin || person.Role == config.AccessAdmin
			delete(next, name)
		}
	}
	if c.Role != "" {
		next[c.Name] = config.Person{Role: c.Role, Key: c.Key}
	}
	isAdmin := c.Role == config.AccessAdmin
	return next, isAdmin && next[c.Name] != people[c.Name], wasAdmin && !isAdmin
}

// Run changes the files, and then all nodes at once. It reports whether an admin has lost
// that role, which holds even if some nodes were not reached. It is safe to repeat.
func (c Change) Run(ctx context.Context, p *project.Project) (demoted bool, err error) {
	trust, err := p.Trust()
	if err != nil {
		return false, err
	}
	if err := errors.Join(c.checkCaller(p, trust.People), c.settleKey(p.File, trust.People)); err != nil {
		return false, err
	}
	c.findStandby(p, trust.People)
	people, promoted, demoted := c.apply(trust.People)
	edited := !maps.Equal(people, trust.People)
	if p, err = c.editFiles(p, people, edited, promoted || demoted); err != nil {
		return false, err
	}
	var nodes outcome
	if !c.FilesOnly {
		nodes, err = c.send(ctx, p)
	}
	switch {
	case err != nil:
	case c.Role == "" && !edited && !nodes.changed:
		err = fmt.Errorf("nobody named %q has access, so nothing was changed; see who has: osctl access list", c.Name)
	default:
		_, err = fmt.Fprintln(c.Out, cli.Clean(c.result()))
	}
	return demoted || nodes.demoted, err
}

func (c Change) checkCaller(p *project.Project, people map[string]config.Person) error {
	self, role, err := p.Person()
	if err != nil {
		return err
	}
	if role != config.AccessAdmin {
		return p.RequireAdmin()
	}
	if self != c.Name || c.Role == config.AccessAdmin {
		return nil
	}
	for name, person := range people {
		if name != self && person.Role == config.AccessAdmin {
			return fmt.Errorf("%s is you, and the nodes take the change only from an admin who stays; have %s run the command", self, name)
		}
	}
	return fmt.Errorf("%s is the last admin, and without one nobody could manage the cluster; add another first, with: osctl access add NAME --role admin --key KEY", self)
}

// settleKey takes the key from the file if the person is there.
func (c *Change) settleKey(file string, people map[string]config.Person) error {
	listed, known := people[c.Name]
	switch {
	case known && (c.Key == "" || identity.SameKey(c.Key, listed.Key)):
		c.Key = listed.Key
		return nil
	case known:
		return fmt.Errorf("%s has %s with another key; choose another name, or first run: osctl access revoke %[2]s", file, c.Name)
	case c.Key == "" && c.Role != "":
		return cli.Usagef("%s is new, so --key is needed; they get theirs with: osctl access request", c.Name)
	}
	for name, person := range people {
		if identity.SameKey(c.Key, person.Key) {
			return fmt.Errorf("that key is already %s's, and a node could not tell two holders apart; have %s make their own, with: osctl access request", name, c.Name)
		}
	}
	return nil
}

// findStandby goes on looking for it once the file is rid of it, as a node may have been away.
func (c *Change) findStandby(p *project.Project, people map[string]config.Person) {
	standby, rotating := p.Standby(c.Name)
	if _, listed := people[standby]; c.Role != config.AccessAdmin && (rotating || !listed) {
		c.standby, c.rotating = standby, rotating
	}
}

func (c Change) editFiles(p *project.Project, people map[string]config.Person, edited, adminsChange bool) (_ *project.Project, err error) {
	// Whoever cannot open the secrets cannot encrypt them anew.
	if adminsChange {
		if err := p.RequireAdmin(); err != nil {
			return nil, err
		}
	}
	if edited {
		if p, err = p.SetPeople(people); err != nil {
			return nil, err
		}
		c.Progress.Step(p.File, "changed; commit it")
	}
	if c.rotating {
		if err := p.AbandonSigningKey(); err != nil {
			return nil, err
		}
		c.Progress.Step(project.SecretsFileName, "the rotation of that person's key is given up; commit it")
	}
	changes, err := p.Reseal(false)
	if len(changes) > 0 {
		c.Progress.Step(project.SecretsFileName, "encrypted anew, to "+strings.Join(changes, " and ")+"; commit it")
	}
	return p, err
}

// outcome is what has happened on one node, or on any of them.
type outcome struct {
	changed, demoted bool
	// joined are the nodes that a server knows to be in the cluster.
	joined []string
}

func (c Change) send(ctx context.Context, p *project.Project) (all outcome, err error) {
	router, err := reach.New(p, nil)
	if err != nil {
		return all, err
	}
	defer router.Close()
	nodes := p.Names()
	outcomes, missed := make([]outcome, len(nodes)), make([]string, len(nodes))
	err = reach.Each(nodes, func(i int, node string) (err error) {
		if outcomes[i], err = c.sendTo(ctx, p, router, node); err != nil {
			missed[i] = node
		}
		return err
	})
	for _, o := range outcomes {
		all.changed, all.demoted = all.changed || o.changed, all.demoted || o.demoted
		all.joined = append(all.joined, o.joined...)
	}
	slices.Sort(all.joined)
	for _, stray := range router.Unlisted(slices.Compact(all.joined)) {
		err, missed = errors.Join(err, fmt.Errorf("%s: %s", stray.Name, stray.Warning)), append(missed, stray.Name)
	}
	if err != nil {
		missed = slices.DeleteFunc(missed, func(node string) bool { return node == "" })
		err = fmt.Errorf("%w\nThe access of %s has NOT changed on %s. Run this command again when that is mended, or: osctl apply-config", err, c.Name, strings.Join(missed, ", "))
	}
	return all, err
}

func (c Change) result() string {
	switch {
	case c.FilesOnly:
		return "The files are up to date, and the nodes are as they were. Next: osctl apply-config"
	case c.Role == "":
		return fmt.Sprintf("%s is revoked on all nodes.", c.Name)
	}
	return fmt.Sprintf("%s has the role %s on all nodes.", c.Name, c.Role)
}
