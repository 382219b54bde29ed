package command

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/slot"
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

// printNotes follows the table with what there is to say about the nodes' images.
func (s *survey) printNotes(cmd *cobra.Command) error {
	gap := "\n"
	for i, node := range s.nodes {
		status := s.answers[i].status
		var notes []string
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
