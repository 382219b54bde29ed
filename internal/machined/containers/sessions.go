package containers

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/keelson-os/keelson/internal/cluster/containerd"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
)

const (
	// idPrefix marks what belongs to a session, also among the leases of others.
	idPrefix    = "keelson-debug-"
	maxSessions = 8
	sweepRetry  = 30 * time.Second
)

var (
	errForbidden = errors.New("osctl debug is forbidden on this node; to allow it, remove debug.enabled: false from its settings and run: osctl apply-config")
	errGoingDown = errors.New("the node is going down")
)

// sessions are the debug containers that have a client.
type sessions struct {
	mu   sync.Mutex
	open map[string]context.CancelCauseFunc
	// closed says why none may start, and is nil if they may.
	closed error
	// untidy counts the sessions that could not remove all they had made.
	untidy int
	// swept is the state in which all that was left over was last removed.
	swept sweepState
	wake  func()
}

// sweepState changes whenever something left over may have come within reach.
type sweepState struct {
	mounted bool
	// containerd is the PID of the node's, if it is healthy.
	containerd int
	untidy     int
	// valid tells a state from none.
	valid bool
}

// start returns a new session's ID, and a context that ends when it must.
func (s *sessions) start(ctx context.Context) (context.Context, string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.wake == nil:
		return nil, "", errors.New("the node is still starting; try again")
	case s.closed != nil:
		return nil, "", s.closed
	case len(s.open) >= maxSessions:
		return nil, "", fmt.Errorf("the node has %d debug sessions open already; end one first", maxSessions)
	}
	id := idPrefix + strings.ToLower(rand.Text()[:10])
	ctx, s.open[id] = context.WithCancelCause(ctx)
	return ctx, id, nil
}

// end leaves to the controller what the session could not remove.
func (s *sessions) end(id string, clean bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open[id](nil)
	if delete(s.open, id); !clean {
		s.untidy++
	}
	s.wake()
}

func (s *sessions) leftOver(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.HasPrefix(id, idPrefix) && s.open[id] == nil
}

// permit ends all sessions unless closed is nil, and returns how many are still there.
func (s *sessions) permit(tx *graph.Tx, closed error) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.wake == nil {
		s.open, s.wake = map[string]context.CancelCauseFunc{}, tx.Wake
	}
	if s.closed = closed; closed != nil {
		for _, cancel := range s.open {
			cancel(closed)
		}
	}
	return len(s.open)
}

// Controllers end the sessions that may not go on, and remove what others have left.
func (s *Server) Controllers() []graph.Controller {
	var background graph.Background
	return []graph.Controller{{
		Name:   "debug",
		Inputs: graph.Kinds{resources.Settings, resources.Volume, resources.Service},
		Reconcile: func(ctx context.Context, tx *graph.Tx) error {
			var closed error
			if settings, _ := resources.Settings.Get(tx); !settings.Spec.Debug.Allowed() {
				closed = errForbidden
			}
			s.sessions.permit(tx, closed)
			if state, due := s.sessions.sweepDue(tx); due {
				tx.After(sweepRetry)
				background.Start("removing old debug containers", func() error { return s.sessions.sweep(ctx, state) })
			}
			return nil
		},
		Stop: func(_ context.Context, tx *graph.Tx) error {
			if s.sessions.permit(tx, errGoingDown) > 0 {
				return wait.For("the debug containers to stop")
			}
			return nil
		},
	}}
}

func (s *sessions) sweepDue(r graph.Reader) (state sweepState, due bool) {
	_, state.mounted = resources.Volume.GetID(r, layout.PartitionData)
	if service, _ := resources.Service.GetID(r, resources.Containerd); service.Healthy {
		state.containerd = service.PID
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	state.untidy, state.valid = s.untidy, true
	return state, state != s.swept
}

func (s *sessions) sweep(ctx context.Context, state sweepState) error {
	var errs []error
	if state.containerd != 0 {
		errs = append(errs, s.sweepContainerd(ctx))
	}
	for _, dir := range []string{runDir, dataDir} {
		entries, _ := os.ReadDir(dir) // Most nodes have never had a session.
		for _, entry := range entries {
			if s.leftOver(entry.Name()) {
				errs = append(errs, removeAbandoned(ctx, entry.Name()))
			}
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.swept = state
	// The state may have moved on meanwhile, and the next sweep can start only once this one has returned.
	time.AfterFunc(time.Second, s.wake)
	return nil
}

func (s *sessions) sweepContainerd(ctx context.Context) error {
	c, err := containerd.Dial(containerd.Socket)
	if err != nil {
		return err
	}
	defer func() { _ = c.Close() }()
	listCtx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	leases, err := c.LeasesService().List(listCtx)
	for _, lease := range leases {
		if s.leftOver(lease.ID) {
			err = errors.Join(err, removeContainer(ctx, c, lease.ID))
		}
	}
	return err
}
