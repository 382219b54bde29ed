package upgrade

import (
	"context"
	"errors"
	"sync"
)

var (
	errBusy      = errors.New("another change of the node's image is under way; wait for it to end")
	errTakenOver = errors.New("another command has taken over sending this image")
)

// turn lets one change run at a time.
type turn struct {
	mu     sync.Mutex
	holder *holder
}

type holder struct {
	purpose string
	cancel  context.CancelCauseFunc
	ended   chan struct{}
}

// chores is the purpose of the node's own changes. They wait, and are waited for.
const chores = ""

// take refuses while a call with another purpose has the turn. One with the same
// is told to end, through its context: its caller may be gone without the
// connection showing it, and is most likely the one who now asks again.
func (t *turn) take(ctx context.Context, purpose string) (_ context.Context, release func(), _ error) {
	for {
		t.mu.Lock()
		other := t.holder
		if other == nil {
			defer t.mu.Unlock()
			ctx, cancel := context.WithCancelCause(ctx)
			own := &holder{purpose, cancel, make(chan struct{})}
			t.holder = own
			return ctx, func() { t.release(own) }, nil
		}
		t.mu.Unlock()
		if purpose != chores && other.purpose != chores {
			if purpose != other.purpose {
				return nil, nil, errBusy
			}
			other.cancel(errTakenOver)
		}
		select {
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		case <-other.ended:
		}
	}
}

func (t *turn) release(own *holder) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.holder = nil
	own.cancel(nil)
	close(own.ended)
}
