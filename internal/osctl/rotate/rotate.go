package rotate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/keelson-os/keelson/internal/osctl/apply"
	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/osctl/secrets"
)

// All stands for every subject.
const All = "all"

// Options say what to rotate, and how far.
type Options struct {
	// What is a subject, or All.
	What string
	// Until is the phase to stop after, if not the last.
	Until secrets.Phase
	// Force leaves behind the nodes and pods that still need the old keys.
	Force    bool
	Progress *cli.Progress
	Out      io.Writer
}

type run struct {
	Options
	// project is replaced in each phase, as its trust section and the person's key may change.
	project *project.Project
	// nodes is the latest survey.
	nodes apply.Sightings
	// notes follow the result.
	notes []string
}

// nameOf returns the word that goes on with a rotation.
func nameOf(r *secrets.Rotation) string {
	if len(r.What)+len(r.Then) > 1 {
		return All
	}
	return string(r.What[0])
}

// Run begins a rotation, or goes on with the one that is stored.
func Run(ctx context.Context, p *project.Project, opts Options) error {
	if err := p.RequireAdmin(); err != nil {
		return err
	}
	r := &run{Options: opts, project: p}
	s, err := r.first(ctx)
	if err != nil {
		return err
	}
	if s, err = r.through(ctx, s); err == nil {
		err = r.settle(ctx, s)
	}
	if err != nil {
		return errors.Join(err, fmt.Errorf("the rotation has not ended; go on with: osctl rotate %s", r.What))
	}
	return r.report(s)
}

// first returns the secrets of the phase to begin with.
func (r *run) first(ctx context.Context) (*secrets.Secrets, error) {
	s, err := r.project.Secrets()
	switch {
	case err != nil:
		return nil, err
	case s.Rotation != nil && nameOf(s.Rotation) != r.What:
		return nil, fmt.Errorf("a rotation of %s is in phase %s; finish it first: osctl rotate %[1]s", nameOf(s.Rotation), s.Rotation.Phase)
	}
	if err := r.survey(ctx); err != nil || s.Rotation != nil {
		return s, err
	}
	// The new keys are sealed to the file's admins, and a revoked one must not be among them.
	if names := r.nodes.Gaining(r.project.Cluster.Trust.People); len(names) > 0 {
		return nil, fmt.Errorf("%s gives %s access that a node does not, so nothing was rotated; get the current files, or first run: osctl apply-config",
			r.project.File, strings.Join(names, ", "))
	}
	if r.What != All && r.What != string(secrets.SigningKey) {
		return s.Begin(secrets.Rotation{What: []secrets.Subject{secrets.Subject(r.What)}})
	}
	rotation, key, err := r.project.NewSigningKey()
	if err != nil {
		return nil, err
	}
	r.Progress.Step("your new key", key.Source+"; back it up now")
	if r.What == All {
		// The old signing key opens secrets.age until it is dropped, and must not see the other new keys.
		rotation.Then = secrets.Subjects()[1:]
	}
	return s.Begin(rotation)
}

// through does phase after phase, and returns the secrets to rest at.
func (r *run) through(ctx context.Context, s *secrets.Secrets) (_ *secrets.Secrets, err error) {
	for {
		if err := r.phase(ctx, s); err != nil {
			return nil, err
		}
		now := *s.Rotation
		s = s.Finished()
		switch {
		case now.Phase != secrets.PhaseDrop && len(now.Then) == 0 && !now.Phase.Before(cmp.Or(r.Until, secrets.PhaseDrop)):
			return s, nil
		case now.Phase != secrets.PhaseDrop:
			s, err = s.Advance(), r.mayLeave(ctx, now.Phase)
		case len(now.Then) > 0:
			s, err = s.Advance().Begin(secrets.Rotation{What: now.Then})
		default:
			return s.Advance(), nil
		}
		if err != nil {
			return nil, err
		}
	}
}

func (r *run) phase(ctx context.Context, s *secrets.Secrets) (err error) {
	words := make([]string, len(s.Rotation.What))
	for i, subject := range s.Rotation.What {
		words[i] = string(subject)
	}
	r.Progress.Step("rotation", fmt.Sprintf("%s: phase %s", strings.Join(words, ", "), s.Rotation.Phase))
	if r.project, err = r.project.EnterPhase(s); err != nil {
		return err
	}
	if err := r.writeKubeconfig(s); err != nil {
		return err
	}
	if err := r.apply(ctx); err != nil {
		return err
	}
	return r.check(ctx, s)
}

func (r *run) writeKubeconfig(s *secrets.Secrets) error {
	if !s.Rotation.Has(secrets.KubernetesCA) {
		return nil
	}
	return r.project.WriteLocalKubeconfig()
}

// apply claims no blank node, which has no keys to replace.
func (r *run) apply(ctx context.Context) error {
	return apply.Run(ctx, r.project, apply.Options{Progress: r.Progress, Nodes: r.nodes.Names(apply.Seen.Configured), Patience: patience})
}

// settle stores where the run ends. The etcd nodes get that first, for their backups:
// a run that is cut off then is one to go on with, and the next begins no other.
func (r *run) settle(ctx context.Context, s *secrets.Secrets) error {
	if err := r.project.SetSecretsAfter(s, func() error { return r.apply(ctx) }); err != nil {
		return err
	}
	return r.writeKubeconfig(s)
}

func (r *run) report(s *secrets.Secrets) error {
	result := "Rotated " + r.What + "."
	if s.Rotation != nil {
		result = fmt.Sprintf("The rotation of %s has finished phase %s. Go on with: osctl rotate %[1]s", r.What, s.Rotation.Phase)
	}
	lines := []string{result, fmt.Sprintf("Commit %s and %s.", project.SecretsFileName, r.project.File)}
	if r.What == All || r.What == string(secrets.KubernetesCA) {
		lines = append(lines, "Kubeconfigs from before the rotation do not work after its switch. Make new ones with: osctl kubeconfig")
	}
	if r.What == All || r.What == string(secrets.SigningKey) {
		lines = append(lines, r.keyAdvice(s.Rotation))
	}
	_, err := fmt.Fprintln(r.Out, cli.CleanLines(strings.Join(append(lines, r.notes...), "\n")))
	return err
}

func (r *run) keyAdvice(rotation *secrets.Rotation) string {
	const advice = "Keep the old one too: older backups need it."
	key, err := r.project.Key()
	if err != nil || (rotation.Has(secrets.SigningKey) && key.Public() != rotation.NewKey) {
		return "Back up the new key in the keys folder of $OSCTL_HOME. " + advice
	}
	return fmt.Sprintf("Your key for this cluster is now %s. Back it up. %s", key.Source, advice)
}
