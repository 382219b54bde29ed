package apply

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// surveyGrace covers a machined that is restarting.
const surveyGrace = 4 * time.Second

// Seen is how Survey found a node.
type Seen struct {
	Name string
	// Roles are those in the file.
	Roles         config.Roles
	Silent, Blank bool
	// The rest is set for a node that is neither.
	Ready    bool
	Trust    document.Trust
	Settings document.Settings
}

// Configured reports whether the node answers, and has a config.
func (s Seen) Configured() bool { return !s.Silent && !s.Blank }

// Sightings lists nodes by name.
type Sightings []Seen

// Names returns those of the nodes that match.
func (all Sightings) Names(match func(Seen) bool) (names []string) {
	for _, s := range all {
		if match(s) {
			names = append(names, s.Name)
		}
	}
	return names
}

// Gaining returns those of the people to whom a node does not give that role under that key. A
// cluster file from before a revocation has such people.
func (all Sightings) Gaining(people map[string]config.Person) (names []string) {
	for _, name := range slices.Sorted(maps.Keys(people)) {
		if slices.ContainsFunc(all, func(s Seen) bool {
			has, want := s.Trust.People[name], people[name]
			return s.Configured() && (has.Role != want.Role || !identity.SameKey(has.Key, want.Key))
		}) {
			names = append(names, name)
		}
	}
	return names
}

// Survey is an admin's look at every node before a restore or a rotation. It changes
// nothing, and fails if a node that answers would refuse the files. It waits for
// the nodes in opts.At and opts.Claims, and checks claim codes unless opts.Claims is nil.
func Survey(ctx context.Context, p *project.Project, opts Options) (Sightings, error) {
	r, err := newRun(p, opts)
	if err != nil {
		return nil, err
	}
	defer r.router.Close()
	// A fault in one node ends the wait for the others.
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	all := make(Sightings, len(p.Cluster.Nodes))
	errStopped := errors.New("stopped")
	err = reach.Each(p.Names(), func(i int, name string) (err error) {
		if all[i], err = r.survey(ctx, name); errors.Is(err, errStopped) {
			return nil
		} else if err != nil {
			stop(errStopped)
		}
		return err
	})
	return all, err
}

func (r *run) survey(ctx context.Context, name string) (Seen, error) {
	docs, err := r.project.Documents(name)
	if err != nil {
		return Seen{}, err
	}
	s := r.lookPatiently(ctx, name)
	seen := Seen{Name: name, Roles: docs.Settings.Spec.Roles, Silent: s.err != nil, Blank: s.blank}
	switch {
	case isFinal(s.err):
		return seen, s.err
	case s.err != nil && ctx.Err() != nil:
		return seen, fmt.Errorf("%w while waiting for %s", context.Cause(ctx), reach.WaitingFor(nil, s.err))
	case s.have == nil:
		return seen, nil
	case s.have.older:
		return seen, errors.New("its release knows neither restores nor rotations; run osctl upgrade, or reset the node and install a newer one")
	case s.have.state.GetStaged() != 0 && s.have.awaits(*docs.Settings):
		return seen, errors.New("it has staged settings, which this would apply now; reboot it into them, or take them out of the cluster file and stage them again afterwards")
	}
	seen.Ready, seen.Trust, seen.Settings = s.status.GetReady(), s.have.trust, s.have.settings
	return seen, checkKeys(*docs.Trust, seen.Trust)
}

func (r *run) lookPatiently(ctx context.Context, name string) sight {
	l := r.newLink(name, r.Claims != nil)
	defer l.close()
	_, hasCode := r.Claims[name]
	expected := hasCode || r.At[name] != ""
	for start := time.Now(); ; {
		s := l.look(ctx)
		if s.err == nil || isFinal(s.err) || (!expected && time.Since(start) > surveyGrace) {
			return s
		}
		r.Progress.Step(name, reach.Step(nil, s.err))
		if !reach.Sleep(ctx, reach.Poll) {
			return s
		}
	}
}

// ControlPlane names one that answers, a ready one if there is any, or returns "".
func (all Sightings) ControlPlane() string {
	serves := func(s Seen) bool { return !s.Silent && s.Roles.Has(config.RoleControlPlane) }
	names := slices.Concat(all.Names(func(s Seen) bool { return serves(s) && s.Ready }), all.Names(serves), []string{""})
	return names[0]
}
