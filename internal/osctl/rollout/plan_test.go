package rollout

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/osctl/slot"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	rolloutv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/rollout/v1"
	upgradev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/upgrade/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

func release(version, kubernetes string) *upgradev1.Release {
	return &upgradev1.Release{Version: version, RootHash: version, Kubernetes: kubernetes, Etcd: "v3.7.0"}
}

var (
	v0, v1, v2     = release("v0.9.0", "v1.37.0"), release("v1.0.0", "v1.37.1"), release("v1.1.0", "v1.37.2")
	minor, further = release("v2.0.0", "v1.38.0"), release("v3.0.0", "v1.39.0")
)

// healthy returns a cluster on v1. A name's first letter gives its roles, and the first member leads.
func healthy(names ...string) View {
	roles := map[byte]config.Roles{'c': config.AllRoles(), 'e': {config.RoleEtcd}, 'a': {config.RoleControlPlane}, 'w': {config.RoleWorker}}
	v := View{Survey: &rolloutv1.SurveyResponse{Joined: names}}
	for _, name := range names {
		n := Node{Name: name, Roles: roles[name[0]], Status: &machinev1.StatusResponse{Ready: true}, Slots: &upgradev1.SlotsResponse{Running: v1}}
		v.Nodes = append(v.Nodes, n)
		if n.Roles.Has(config.RoleEtcd) {
			v.Survey.Members = append(v.Survey.Members, &rolloutv1.Member{Name: name, Healthy: true, Leader: len(v.Survey.Members) == 0})
		}
		if n.Roles.Kubelet() {
			v.Survey.Nodes = append(v.Survey.Nodes, &rolloutv1.KubernetesNode{Name: name})
		}
	}
	return v
}

func boot(v View, name string, r *upgradev1.Release) {
	s := v.node(name).Slots
	s.Running, s.Idle, s.IdleState = r, s.Running, upgradev1.IdleState_IDLE_STATE_PREVIOUS
}

func silence(v View, i int, err error) {
	v.Nodes[i].Err, v.Nodes[i].Status, v.Nodes[i].Slots = err, nil, nil
	if m := v.member(v.Nodes[i].Name); m != nil {
		m.Healthy = false
	}
}

func TestPlan(t *testing.T) {
	const usual = "[[c2] [c3] [c1] [w1 w2] [w3]]"
	for name, c := range map[string]struct {
		to                     *upgradev1.Release
		change                 func(View)
		waves, blocker, oneWay string
	}{
		"up":            {to: v2, waves: usual},
		"back":          {to: v0, waves: "[[w1 w2] [w3] [c2] [c3] [c1]]"},
		"nothing to do": {to: v1, waves: "[]"},
		"a minor":       {to: minor, waves: usual, oneWay: "1.38, which cannot be undone"},
		"two minors":    {to: further, waves: usual, blocker: "cannot skip"},
		"halfway":       {to: v2, change: func(v View) { boot(v, "c2", v2) }, waves: "[[c3] [c1] [w1 w2] [w3]]"},
		"a member down": {to: v2, change: func(v View) { silence(v, 2, client.ErrUnreachable) }, waves: usual, blocker: "member c3, which is down"},
		"a worker down": {to: v2, change: func(v View) { silence(v, 5, client.ErrUnreachable) }, waves: usual, blocker: "w3: unreachable"},
		"a blank node":  {to: v2, change: func(v View) { silence(v, 5, client.ErrBlank) }, waves: "[[c2] [c3] [c1] [w1 w2]]"},
		"a sick member": {to: v2, change: func(v View) { v.member("c3").Healthy = false }, waves: "[[c3] [c2] [c1] [w1 w2] [w3]]"},
		"a learner":     {to: v2, change: func(v View) { v.member("c3").Learner = true }, waves: usual, blocker: "learner c3"},
		"a restart":     {to: v2, change: func(v View) { v.Survey.Disrupted = "c1" }, waves: usual, blocker: "c1 to finish a restart"},
		"a budget":      {to: v2, change: func(v View) { v.kubernetes("w1").Obstacle = "budget" }, waves: usual, blocker: "w1: budget"},
		"no apiserver":  {to: v2, change: func(v View) { v.Survey.KubernetesError = "away" }, waves: usual, blocker: "Kubernetes: away"},
		"namespaces":    {to: v2, change: func(v View) { v.node("w1").Slots.Unsupported = "no disk" }, waves: usual, blocker: "w1: cannot change its image: no disk"},
		"an old medium": {to: v1, waves: "[[w3]]", change: func(v View) {
			v.Survey.Joined, v.node("w3").Slots.Running = v.Survey.Joined[:5], release("v0.1.0", "v1.30.0")
		}},
	} {
		v := healthy("c1", "c2", "c3", "w1", "w2", "w3")
		if c.change != nil {
			c.change(v)
		}
		p := MakePlan(v, Goal{Release: slot.ReleaseOf(c.to), MaxUnavailable: 2})
		if fmt.Sprint(p.Waves) != c.waves || (p.err() == nil) != (c.blocker == "") || !strings.Contains(fmt.Sprint(p.err()), c.blocker) ||
			(len(p.OneWay) == 0) != (c.oneWay == "") || !strings.Contains(fmt.Sprint(p.OneWay), c.oneWay) {
			t.Errorf("%s: got %+v", name, p)
		}
	}
}

func TestPrevious(t *testing.T) {
	for name, c := range map[string]struct {
		c1, w1 []*upgradev1.Release
		last   *rolloutv1.Record
		want   *upgradev1.Release
	}{
		"never upgraded":         {},
		"after an upgrade":       {[]*upgradev1.Release{v2}, []*upgradev1.Release{v2}, &rolloutv1.Record{RootHash: v2.RootHash, Finished: true}, v1},
		"half an upgrade":        {[]*upgradev1.Release{v2}, []*upgradev1.Release{v2, v1}, &rolloutv1.Record{RootHash: v2.RootHash}, v1},
		"half a rollback":        {[]*upgradev1.Release{v2}, []*upgradev1.Release{v2, v1}, &rolloutv1.Record{RootHash: v1.RootHash, Rollback: true}, v1},
		"killed at the very end": {[]*upgradev1.Release{v2, v1}, []*upgradev1.Release{v2, v1}, &rolloutv1.Record{RootHash: v1.RootHash, Rollback: true}, v1},
		"after a rollback":       {[]*upgradev1.Release{v2, v1}, []*upgradev1.Release{v2, v1}, &rolloutv1.Record{RootHash: v1.RootHash, Rollback: true, Finished: true}, v2},
	} {
		v := healthy("c1", "w1")
		v.Survey.Record = c.last
		for node, boots := range map[string][]*upgradev1.Release{"c1": c.c1, "w1": c.w1} {
			for _, r := range boots {
				boot(v, node, r)
			}
		}
		if got, err := Previous(v); got != slot.ReleaseOf(c.want) || (err == nil) != (c.want != nil) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

// Leadership wanders and members fail between the waves.
func TestNextIsSafeAndEnds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		names := []string{"c"}
		for i, kind := range rapid.SliceOfN(rapid.SampledFrom([]string{"c", "e", "a", "w", "w"}), 0, 9).Draw(t, "nodes") {
			names = append(names, fmt.Sprint(kind, i))
		}
		v, to := healthy(names...), rapid.SampledFrom([]*upgradev1.Release{v0, v2}).Draw(t, "to")
		g := Goal{Release: slot.ReleaseOf(to), MaxUnavailable: rapid.IntRange(1, 3).Draw(t, "max")}
		for slices.ContainsFunc(v.Nodes, func(n Node) bool { return !n.runs(g.Release) }) {
			leader, sick := rapid.SampledFrom(v.Survey.Members).Draw(t, "leader"), rapid.SampledFrom(v.Survey.Members).Draw(t, "sick")
			for _, m := range v.Survey.Members {
				m.Leader, m.Healthy = m == leader, m != sick
			}
			if wave, _ := Next(v, g); len(wave) > 0 && !slices.Equal(wave, []string{sick.Name}) {
				t.Fatalf("%q may go while %s is down", wave, sick.Name)
			}
			sick.Healthy = true
			wave, awaited := Next(v, g)
			if err := checkWave(v, g, wave, to == v0); err != nil {
				t.Fatalf("%q, waiting for %q: %v", wave, awaited, err)
			}
			for _, name := range wave {
				boot(v, name, to)
			}
		}
		if wave, awaited := Next(v, g); len(wave) > 0 || awaited != "" {
			t.Fatalf("at the end: %q, %q", wave, awaited)
		}
	})
}

func checkWave(v View, g Goal, wave []string, back bool) error {
	var servers, workers int
	for _, n := range v.Nodes {
		switch {
		case n.runs(g.Release):
		case n.Roles.Server():
			servers++
		default:
			workers++
		}
	}
	if len(wave) == 0 || len(wave) > g.MaxUnavailable {
		return errors.New("the wave has the wrong size")
	}
	for _, name := range wave {
		n := v.node(name)
		for fault, found := range map[string]bool{
			"a node goes twice":                 n.runs(g.Release),
			"a server does not go alone":        n.Roles.Server() && len(wave) > 1,
			"the leader is not the last server": v.member(name).GetLeader() && servers > 1,
			"a worker overtakes a server":       !back && !n.Roles.Server() && servers > 0,
			"a server falls behind a worker":    back && n.Roles.Server() && workers > 0,
		} {
			if found {
				return errors.New(fault)
			}
		}
	}
	return nil
}
