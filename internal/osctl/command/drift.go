package command

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/apply"
	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	"github.com/keelson-os/keelson/internal/osctl/slot"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

// driftTimeout keeps a registry that is away from holding up osctl status.
const driftTimeout = 5 * time.Second

// readImage learns which release the cluster file names, if any node has one to compare.
func (s *survey) readImage(ctx context.Context, source *slot.Source) {
	if source == nil || !slices.ContainsFunc(s.answers, func(a answer) bool { return a.status.GetRootHash() != "" }) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, driftTimeout)
	defer cancel()
	info, err := source.Info(ctx)
	s.image, s.imageErr = info.Statement.Release, err
}

func (s *survey) drifts(i int) bool {
	running := s.answers[i].status.GetRootHash()
	return running != "" && s.image.RootHash != "" && running != s.image.RootHash
}

// comparison is that of a node's config with the files.
type comparison struct {
	apply.Drift
	err error
}

func (s *survey) compare(ctx context.Context, i int, c *client.Client) {
	s.configs[i].Drift, s.configs[i].err = apply.FindDrift(ctx, s.project, s.nodes[i], c)
}

// compareAll asks the nodes that have answered again.
func (s *survey) compareAll(ctx context.Context) {
	var asking sync.WaitGroup
	for i, node := range s.nodes {
		if s.answers[i].status == nil || ctx.Err() != nil {
			continue
		}
		asking.Go(func() {
			c, err := s.router.Dial(ctx, node)
			if s.configs[i].err = err; err == nil {
				defer reach.Close(c)
				s.compare(ctx, i, c)
			}
		})
	}
	asking.Wait()
}

func (s *survey) describeConfig(i int, row *nodeStatus) {
	state := s.answers[i].status.GetConfig()
	row.TriedGeneration, row.StagedGeneration = state.GetTried(), state.GetStaged()
	for _, c := range s.configs[i].Changes {
		row.ConfigDrift, row.DriftFields = true, append(row.DriftFields, c.Field)
	}
	// Once the file is put right, what was undone is only history.
	if row.ConfigDrift {
		row.UndoneGeneration, row.UndoneReason = state.GetUndone(), state.GetUndoneReason()
	}
}

func (s *survey) configNotes(i int) (notes []string) {
	row, drift := s.row(i), s.configs[i].Drift
	if row.ConfigDrift {
		note := fmt.Sprintf("config drift: its config, signed by %s, differs from %s in %s", drift.Signer, s.project.File, drift.Fields())
		if !drift.Pending {
			note += "; see: osctl apply-config --dry-run"
		}
		notes = append(notes, note)
	}
	if row.UndoneGeneration != 0 {
		notes = append(notes, fmt.Sprintf("generation %d was undone: %s", row.UndoneGeneration, row.UndoneReason))
	}
	if row.TriedGeneration != 0 {
		notes = append(notes, fmt.Sprintf("generation %d is being tried, in place of %d", row.TriedGeneration, s.answers[i].status.GetConfig().GetKept()))
	}
	if row.StagedGeneration != 0 {
		notes = append(notes, fmt.Sprintf("generation %d is staged for the next boot; run: osctl reboot -n %s", row.StagedGeneration, row.Name))
	}
	return notes
}

// printNotes follows the table with what there is to say about the nodes' configs and images.
func (s *survey) printNotes(cmd *cobra.Command) error {
	gap := "\n"
	for i, node := range s.nodes {
		status := s.answers[i].status
		notes := s.configNotes(i)
		if s.drifts(i) {
			notes = append(notes, fmt.Sprintf("image drift: runs %s (%.12s), and %s names %s (%.12s); run: osctl upgrade",
				status.GetVersion(), status.GetRootHash(), s.project.File, s.image.Version, s.image.RootHash))
		}
		if status.GetOnTrial() {
			notes = append(notes, status.GetVersion()+" is on trial")
		}
		if failure := status.GetUpgradeFailure(); failure != "" {
			notes = append(notes, failure)
		}
		for _, note := range append(notes, status.GetNotices()...) {
			if err := printf(cmd, "%s%s: %s\n", gap, node, cli.Clean(note)); err != nil {
				return err
			}
			gap = ""
		}
	}
	return nil
}
