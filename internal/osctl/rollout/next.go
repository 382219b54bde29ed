package rollout

import (
	"cmp"
	"fmt"
	"slices"

	"golang.org/x/mod/semver"

	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// Goal is where a rollout leads, and how fast.
type Goal struct {
	Release artifact.Release
	// Rollback takes the release from the nodes' idle slots.
	Rollback bool
	// MaxUnavailable is how many workers go at once. It is at least 1.
	MaxUnavailable int
}

// Next returns the nodes to move now. If there are none, awaited completes the
// words "waiting for", or is empty because the rollout is complete.
func Next(v View, g Goal) (wave []string, awaited string) {
	if v.Survey == nil {
		return nil, "etcd: " + client.Message(v.SurveyErr)
	}
	if wave := unsettled(v, g); len(wave) > 0 {
		return wave, ""
	}
	waves := order(v, g)
	if len(waves) == 0 {
		// Without the Nodes, a cordon may have been overlooked.
		return nil, kubernetesObstacle(v)
	}
	for _, name := range waves[0] {
		if awaited := Obstacle(v, g, name); awaited != "" {
			return nil, awaited
		}
	}
	return waves[0], ""
}

// unsettled returns the nodes that an earlier run left after their reboot.
func unsettled(v View, g Goal) (names []string) {
	for _, n := range v.Nodes {
		left := n.Slots.GetOnTrial() || v.kubernetes(n.Name).GetMarked() || slices.Contains(v.Survey.GetRecord().GetMoving(), n.Name)
		if left && n.runs(g.Release) {
			names = append(names, n.Name)
		}
	}
	return names
}

// recovering names an expected node that is not ready, among those about to
// leave or, with no wave, among all. A worker lags behind the control plane that
// it lost. Moved then, it would have a lenient trial, and a drain that heeds no budget.
func recovering(v View, g Goal, wave, expected []string) (awaited string) {
	for _, n := range v.Nodes {
		leaves := slices.Contains(wave, n.Name) && n.pending(g.Release) && !n.activated(g.Release)
		if (leaves || len(wave) == 0) && n.Err == nil && !n.Status.GetReady() && slices.Contains(expected, n.Name) {
			return n.Name + ", which waits for " + reach.WaitingFor(n.Status, nil)
		}
	}
	return ""
}

// order returns the waves that are left, were nothing else to change.
func order(v View, g Goal) (waves [][]string) {
	pending := slices.DeleteFunc(slices.Clone(v.Nodes), func(n Node) bool { return !n.pending(g.Release) })
	back := goesBack(v, g)
	slices.SortStableFunc(pending, func(a, b Node) int {
		return cmp.Or(cmp.Compare(rank(v, a, back), rank(v, b, back)), cmp.Compare(cost(v, g, a), cost(v, g, b)))
	})
	for i, n := range pending {
		if last := len(waves) - 1; i > 0 && !n.Roles.Server() && !pending[i-1].Roles.Server() && len(waves[last]) < g.MaxUnavailable {
			waves[last] = append(waves[last], n.Name)
		} else {
			waves = append(waves, []string{n.Name})
		}
	}
	return waves
}

// goesBack reports whether a server that has joined has yet to move to a lower version.
func goesBack(v View, g Goal) bool {
	return slices.ContainsFunc(v.Nodes, func(n Node) bool {
		from := n.Slots.GetRunning()
		return n.Roles.Server() && v.joined(n.Name) && n.Err == nil &&
			cmp.Or(semver.Compare(g.Release.Kubernetes, from.GetKubernetes()), semver.Compare(g.Release.Version, from.GetVersion())) < 0
	})
}

// rank keeps kubelets from being newer than an apiserver. So workers come last
// on the way up, and first on the way back.
func rank(v View, n Node, back bool) int {
	switch {
	case !n.Roles.Server() && back:
		return 0
	case !n.Roles.Server():
		return 3
	case v.member(n.Name).GetLeader():
		return 2
	}
	return 1
}

// cost puts first the nodes that are out of service anyway.
func cost(v View, g Goal, n Node) int {
	switch m := v.member(n.Name); {
	case n.activated(g.Release), v.kubernetes(n.Name).GetMarked():
		return 0
	case n.Err == nil && m != nil && !m.GetHealthy():
		return 1
	case n.Err == nil && !n.Status.GetReady():
		return 2
	case m != nil:
		return 3
	}
	return 4
}

// Obstacle says what the named node's reboot has to wait for, if anything.
func Obstacle(v View, g Goal, name string) string {
	if v.Survey == nil {
		return "etcd: " + client.Message(v.SurveyErr)
	}
	if err := v.node(name).Err; err != nil {
		return cmp.Or(etcdObstacle(v, ""), name+" to answer: "+client.Message(err))
	}
	return cmp.Or(etcdObstacle(v, name), serverObstacle(v, g, name), kubernetesObstacle(v))
}

func etcdObstacle(v View, name string) string {
	for _, m := range v.Survey.GetMembers() {
		switch other := m.GetName(); {
		case other == name:
		case m.GetLearner():
			return "etcd's learner " + other + " to be promoted"
		case !m.GetHealthy():
			return fmt.Sprintf("etcd's member %[1]s, which is down; bring it back, or run: osctl remove %[1]s", other)
		}
	}
	if other := v.Survey.GetDisrupted(); other != "" && other != name {
		return "etcd's member " + other + " to finish a restart"
	}
	return ""
}

func serverObstacle(v View, g Goal, name string) string {
	own, relief, unready := v.node(name), false, ""
	for _, n := range v.Nodes {
		if n.Name == name || !n.Roles.Server() || n.blank() || !v.joined(n.Name) {
			continue
		}
		awaited := ""
		if !n.Status.GetReady() {
			awaited = n.Name + ", which waits for " + reach.WaitingFor(n.Status, n.Err)
		}
		// A server that the new image may yet mend holds up nobody.
		if awaited != "" && (n.Err != nil || n.runs(g.Release)) {
			return awaited
		}
		if n.Roles.Has(config.RoleControlPlane) {
			relief, unready = relief || awaited == "", cmp.Or(unready, awaited)
		}
	}
	if own.Roles.Has(config.RoleControlPlane) && own.Status.GetReady() && !relief {
		return unready
	}
	return ""
}

func kubernetesObstacle(v View) string {
	expected := slices.ContainsFunc(v.Nodes, func(n Node) bool { return n.Roles.Has(config.RoleControlPlane) && v.joined(n.Name) })
	if why := v.Survey.GetKubernetesError(); expected && why != "" {
		return "Kubernetes: " + why
	}
	return ""
}
