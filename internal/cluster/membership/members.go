package membership

import (
	"fmt"
	"slices"
	"strings"
)

// Member is one member of etcd, as just observed.
type Member struct {
	ID      uint64
	Name    string
	Learner bool
	// Started is false for a learner that has never run.
	Started bool
	// Healthy is set for a voter that is part of a quorum, and a learner that answers.
	Healthy bool
	Leader  bool
	// Applied is its applied raft index.
	Applied uint64
	Space   Space
}

// Members is all of them.
type Members []Member

// Named returns the member of a node.
func (ms Members) Named(name string) (Member, bool) {
	return ms.first(func(m Member) bool { return m.Name == name })
}

// Learner returns the one learner that etcd allows.
func (ms Members) Learner() (Member, bool) {
	return ms.first(func(m Member) bool { return m.Learner })
}

// Successor returns a healthy voter other than the named one.
func (ms Members) Successor(name string) (Member, bool) {
	return ms.first(func(m Member) bool { return m.Name != name && m.Healthy && !m.Learner })
}

func (ms Members) first(match func(Member) bool) (Member, bool) {
	if i := slices.IndexFunc(ms, match); i >= 0 {
		return ms[i], true
	}
	return Member{}, false
}

// others counts the voters apart from the named one, and names those that are down.
func (ms Members) others(name string) (voters int, down []string) {
	for _, m := range ms {
		if m.Name != name && !m.Learner {
			voters++
			if !m.Healthy {
				down = append(down, m.Name)
			}
		}
	}
	slices.Sort(down)
	return voters, down
}

func quorum(voters int) int { return voters/2 + 1 }

// Refusal is a step that would cost quorum. It reads as a cause and a next step.
type Refusal string

func (r Refusal) Error() string { return string(r) }

func tooFew(up, of int, down []string) Refusal {
	return Refusal(fmt.Sprintf("etcd would be left with %d of %d members answering (no answer from %s).\nBring %s back, or remove it first: osctl remove %s",
		up, of, strings.Join(down, ", "), down[0], down[0]))
}

// Disrupts reports whether stopping the named node takes a healthy voter away.
// Only then is the disruption key needed.
func (ms Members) Disrupts(name string) bool {
	m, ok := ms.Named(name)
	return ok && m.Healthy && !m.Learner
}

// MayStop decides whether the named node's member may stop for a while. A lone
// member may: there is no other way to reboot it. One of two may only if
// unavoidable is set, and the other is up.
func (ms Members) MayStop(name string, unavoidable bool) error {
	voters, down := ms.others(name)
	up := voters - len(down)
	switch {
	case !ms.Disrupts(name), voters == 0, up >= quorum(voters+1):
		return nil
	case len(down) > 0:
		return tooFew(up, voters+1, down)
	case unavoidable:
		return nil
	}
	return Refusal("etcd has two members, and has no quorum while either is down.\nAdd a third, or accept the outage with --force")
}

// MayRemove decides whether the named node's member, if it has one, may leave for good.
func (ms Members) MayRemove(name string) error {
	m, ok := ms.Named(name)
	voters, down := ms.others(name)
	up := voters - len(down)
	switch {
	case !ok || m.Learner:
		return nil
	case voters == 0:
		return Refusal("it is the last member of etcd, and holds the cluster's only copy of its data.\nAdd another etcd node first, or give the cluster up: osctl reset --force -n " + name)
	case up < quorum(voters):
		return tooFew(up, voters, down)
	}
	return nil
}
