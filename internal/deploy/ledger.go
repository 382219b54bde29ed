package deploy

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/keelson-os/keelson/internal/deploy/handover"
	"github.com/keelson-os/keelson/internal/deploy/object"
)

const (
	ledgerVersion = 1
	ledgerKey     = "ledger.json"

	// resync is how long an object that someone changed or deleted may stay so.
	resync                   = 10 * time.Minute
	firstRetry, longestRetry = 30 * time.Second, 5 * time.Minute
)

var errSuperseded = errors.New("another control plane has newer manifests and charts")

// claim stands for one control plane's declarations.
type claim struct {
	Revision uint64 `json:"revision"`
	Digest   string `json:"digest"`
	// Serial is that of the secrets, if the declarations name any.
	Serial uint64 `json:"serial,omitempty"`
}

// state is the ledger's content.
type state struct {
	Version int `json:"version"`
	claim
	handover.Outcome
	// By made the last pass, and Next is when another is due. Failed counts those in a row with a failure.
	By     string    `json:"by,omitempty"`
	Next   time.Time `json:"next,omitzero"`
	Failed int       `json:"failed,omitempty"`
	// Managed is what goes once it is no longer declared. An object is listed before it is applied.
	Managed []object.Ref `json:"managed,omitempty"`
	// Made is what was to be created once, and was.
	Made []object.Ref `json:"made,omitempty"`
}

// offer makes c what the cluster follows, if it is newer.
func (s *state) offer(c claim) {
	newer := c.Revision > s.Revision
	if c.Digest == s.Digest {
		newer = c.Serial > s.Serial || newer && c.Serial == s.Serial
	}
	if newer {
		c.Revision = max(c.Revision, s.Revision)
		*s = state{Version: s.Version, claim: c, Managed: s.Managed, Made: s.Made}
	}
}

// admits reports whether a control plane with c would do just what the newest one would.
func (s *state) admits(c claim) bool { return c.Digest == s.Digest && c.Serial == s.Serial }

// due reports whether a pass is. A time far ahead is from a wrong clock.
func (s *state) due(now time.Time, onTrial bool) bool {
	return !s.Tried || s.Held && !onTrial || !s.Next.IsZero() && (!now.Before(s.Next) || s.Next.Sub(now) > 2*resync)
}

// conclude ends a pass.
func (s *state) conclude(now time.Time, outcome handover.Outcome) {
	s.Outcome, s.Next = outcome, time.Time{}
	if len(outcome.Failures) > 0 {
		s.Next, s.Failed = now.Add(min(firstRetry<<min(s.Failed, 4), longestRetry)), s.Failed+1
	} else if s.Failed = 0; s.Digest != "" {
		s.Next = now.Add(resync)
	}
}

// sorted returns refs in order, each once.
func sorted(refs []object.Ref) []object.Ref {
	slices.SortFunc(refs, func(a, b object.Ref) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return slices.Compact(refs)
}

// ledger is the ConfigMap.
type ledger struct {
	maps typedcorev1.ConfigMapInterface
	// mu only spares the process conflicts with itself.
	mu sync.Mutex
}

// update stores what change makes of the state, unless that is the same. It may call change several times.
func (l *ledger) update(ctx context.Context, change func(*state) error) (state, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		s, err := l.try(ctx, change)
		if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
			return s, err
		}
	}
}

func (l *ledger) try(ctx context.Context, change func(*state) error) (s state, err error) {
	stored, err := l.maps.Get(ctx, name, metav1.GetOptions{})
	absent := apierrors.IsNotFound(err)
	switch {
	case absent:
		stored, s.Version = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, ledgerVersion
	case err != nil:
		return s, err
	case json.Unmarshal([]byte(stored.Data[ledgerKey]), &s) != nil || s.Version == 0:
		return s, fmt.Errorf("the ConfigMap kube-system/%s is damaged; delete it, which only forgets what there is to remove", name)
	case s.Version > ledgerVersion:
		return s, fmt.Errorf("the ConfigMap kube-system/%s is from a newer release; upgrade this node", name)
	}
	if err := change(&s); err != nil {
		return s, err
	}
	data, err := json.Marshal(s)
	if err != nil || string(data) == stored.Data[ledgerKey] {
		return s, err
	}
	if stored.Data = map[string]string{ledgerKey: string(data)}; absent {
		_, err = l.maps.Create(ctx, stored, metav1.CreateOptions{})
	} else {
		_, err = l.maps.Update(ctx, stored, metav1.UpdateOptions{})
	}
	return s, err
}
