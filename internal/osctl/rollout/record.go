package rollout

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keelson-os/keelson/internal/artifact/oci"
	rolloutv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/rollout/v1"
)

const (
	keptSources = 8
	// recallTimeout is short, since the answer only lets a rollback edit the file.
	recallTimeout = 10 * time.Second
)

// nextRecord carries on the last record if that is of this very rollout.
func (r *run) nextRecord(ctx context.Context, last *rolloutv1.Record) *rolloutv1.Record {
	next := &rolloutv1.Record{RootHash: r.goal.Release.RootHash, Rollback: r.goal.Rollback, Sources: last.GetSources()}
	if last.GetRootHash() == next.GetRootHash() && !last.GetFinished() {
		next.Snapshot, next.Moving = last.GetSnapshot(), last.GetMoving()
	}
	if r.goal.Rollback {
		return next
	}
	if old := r.Project.Cluster.Image; old != "" && old != r.Field && !slices.ContainsFunc(next.GetSources(), func(s *rolloutv1.Source) bool { return s.GetImage() == old }) {
		ctx, cancel := context.WithTimeout(ctx, recallTimeout)
		defer cancel()
		if info, err := oci.Inspect(ctx, r.Project.ImageSource(old), r.Source.Options); err == nil {
			remember(next, info.Statement.Release.RootHash, old)
		}
	}
	remember(next, next.GetRootHash(), r.Field)
	return next
}

// remember also forgets what the name stood for before, as tags and files get replaced.
func remember(record *rolloutv1.Record, rootHash, image string) {
	sources := slices.DeleteFunc(slices.Clone(record.GetSources()), func(s *rolloutv1.Source) bool { return s.GetRootHash() == rootHash || s.GetImage() == image })
	sources = append(sources, &rolloutv1.Source{RootHash: rootHash, Image: image})
	record.Sources = sources[max(0, len(sources)-keptSources):]
}

// writeImage makes the cluster file name what the nodes now run.
func (r *run) writeImage() error {
	file, was := r.Project.File, r.Project.Cluster.Image
	i := slices.IndexFunc(r.record.GetSources(), func(s *rolloutv1.Source) bool { return s.GetRootHash() == r.goal.Release.RootHash })
	if i < 0 {
		if was != "" {
			warning := fmt.Sprintf("%s still names %s, which osctl upgrade would move to again; set image to the one of %s", file, was, r.goal.Release.Version)
			r.result.Warnings = append(r.result.Warnings, warning)
			r.step("warning: " + warning)
		}
		return nil
	}
	image := r.record.GetSources()[i].GetImage()
	if image == was {
		return nil
	}
	if err := r.Project.SetImage(image); err != nil {
		return fmt.Errorf("the nodes run %s, but %s was not changed: %w\nWrite into it: image: %s", r.goal.Release.Version, file, err, image)
	}
	r.step(fmt.Sprintf("%s now has image: %s", file, image))
	return nil
}
