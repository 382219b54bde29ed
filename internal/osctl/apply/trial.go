package apply

import (
	"context"
	"fmt"
	"time"

	"github.com/keelson-os/keelson/internal/osctl/reach"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
)

const (
	confirmInterval = time.Second
	// tryDeliverTimeout is short, as the answer may be lost with the node's address while its clock runs.
	tryDeliverTimeout = 20 * time.Second
	// switchPause lets a node change its links undisturbed. A call that they catch halfway hangs until it times out.
	switchPause = 500 * time.Millisecond
	// recoveryPatience is how long a run stays to see a node that has undone its settings ready again.
	recoveryPatience = 3 * time.Minute
)

// noteRoute finds out whether the node answers at its own address, before settings that may end that.
func (l *link) noteRoute(ctx context.Context) {
	c, err := l.router.DialDirect(ctx, l.name)
	reach.Close(c)
	l.direct = err == nil
}

// confirm tells a node that tries the wanted settings that it can still be reached.
// That takes a new connection, as an old one can outlive the route that it was made by.
// Nor does a tunnel stand in for an address that worked before.
func (l *link) confirm(ctx context.Context) error {
	if !l.confirms || !l.have.state.GetUnconfirmed() || !l.have.awaits(*l.wanted) || time.Since(l.confirmed) < confirmInterval {
		return nil
	}
	dial := l.router.Dial
	if l.direct {
		dial = l.router.DialDirect
	}
	c, err := dial(ctx, l.name)
	if err == nil {
		defer reach.Close(c)
		ctx, cancel := context.WithTimeout(ctx, reach.QueryTimeout)
		defer cancel()
		_, err = c.ConfirmConfig(ctx, &machinev1.ConfirmConfigRequest{Generation: l.have.state.GetTried()})
	}
	if err != nil {
		// Whatever answers there now, the trial will end by itself.
		return fmt.Errorf("cannot confirm the settings: %s", reach.WaitingFor(nil, err))
	}
	l.confirmed = time.Now()
	return nil
}

// followTrial learns what became of the settings that the node was to try.
func (n *node) followTrial() {
	switch state := n.sight.have.state; {
	case n.tried == 0, state.GetTried() == n.tried:
	case state.GetUndone() == n.tried:
		n.undone, n.undoneAt, n.tried = undoneError(state), time.Now(), 0
	default:
		n.tried = 0
	}
}

func undoneError(state *machinev1.ConfigState) error {
	return fmt.Errorf("the change was undone, and the node is back at generation %d: %s\nCorrect the cluster file, and apply it again", state.GetKept(), state.GetUndoneReason())
}

// windingUp reports whether a run that has failed has to stay for n: to see its trial through, or it back.
func (n *node) windingUp() bool {
	if n.undone != nil {
		return n.wasReady && !n.ready() && time.Since(n.undoneAt) < recoveryPatience
	}
	return n.tried != 0 && time.Since(n.heard) < recoveryPatience
}
