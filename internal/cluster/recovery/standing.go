package recovery

import (
	"context"
	"time"

	"github.com/keelson-os/keelson/internal/machined/resources"
)

// Standing is how the schedule of backups is doing.
type Standing struct {
	// Last is when the last good backup began, and Due when the next should. Each is zero if there is none.
	Last, Due time.Time
	// Failures counts the attempts since the last good one.
	Failures int
}

// Standing asks etcd, and so needs a quorum.
func (s *Server) Standing(ctx context.Context) (Standing, error) {
	l, revision, err := s.readLedger(ctx)
	if err != nil || revision == 0 {
		return Standing{}, err
	}
	settings, _ := resources.Settings.Get(s.Graph)
	standing := Standing{Due: settings.Backup.Next(l.Since), Failures: l.Failures}
	if l.Good {
		standing.Last = l.Since
	}
	return standing, nil
}
