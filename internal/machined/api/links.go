package api

import (
	"context"
	"reflect"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const (
	// linksTimeout bounds how long a turn waits for the links to change.
	linksTimeout = time.Minute
	linksPoll    = 50 * time.Millisecond
)

// turnForLinks takes the turn of a voter whose links next changes, as that may
// cut it off. The caller calls done once next is stored, or will not be.
func (m *Machine) turnForLinks(ctx context.Context, next *document.Config, dryRun bool) (done func(), err error) {
	current, configured := resources.Config.Get(m.Graph)
	if dryRun || !configured || restores(current, next) || !next.Settings.Spec.Roles.Has(config.RoleEtcd) || reflect.DeepEqual(current.Settings.Spec.Links, next.Settings.Spec.Links) {
		return func() {}, nil
	}
	release, err := m.Cluster.Disruptions.StepAside(ctx, current.Settings.Node, "a change of its links")
	if err != nil {
		// This code has osctl try again. The member that moved last may be only moments from being found.
		return nil, status.Errorf(codes.Unavailable, "its links cannot change yet: %v", err)
	}
	return func() {
		go func() {
			// Until the links have changed, a healthy member is not one that is back.
			defer release()
			for start := time.Now(); time.Since(start) < linksTimeout; time.Sleep(linksPoll) {
				if applied, _ := resources.LinksApplied.Get(m.Graph); applied >= next.Settings.Generation {
					return
				}
			}
		}()
	}, nil
}
