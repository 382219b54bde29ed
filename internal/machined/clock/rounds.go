package clock

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/ntp"
)

// round is one query of every server. It runs beside the controller, so that a
// silent server holds nothing up.
type round struct {
	cancel context.CancelFunc
	done   chan outcome
}

// poller is how asking one list of servers has gone. A new list starts afresh.
type poller struct {
	servers []string
	// network stands for what may decide whether they answer.
	network string

	round       *round
	next        time.Time
	poll, retry time.Duration
	unconfirmed *offset
	trouble     string
}

// follow takes the result of a round that has ended, and starts one that is due.
func (k *keeper) follow(ctx context.Context, tx *graph.Tx, servers []string) (err error) {
	addresses, connected := resources.Addresses.Get(tx)
	host, _ := resources.Host.Get(tx)
	if network := fmt.Sprint(addresses.All, host.Nameservers); network != k.network || !slices.Equal(servers, k.servers) {
		if k.round != nil {
			k.round.cancel()
		}
		k.poller = poller{servers: servers, network: network}
	}
	if k.round != nil {
		select {
		case o := <-k.round.done:
			k.round = nil
			err = k.take(o)
		default:
			return nil
		}
	}
	if left := time.Until(k.next); left > 0 {
		tx.After(left)
	} else if connected && len(servers) > 0 {
		ctx, cancel := context.WithCancel(ctx)
		r := &round{cancel: cancel, done: make(chan outcome, 1)}
		k.round = r
		go func() {
			defer cancel()
			r.done <- k.asker.ask(ctx, servers)
			tx.Wake()
		}()
	}
	return err
}

func (k *keeper) take(o outcome) error {
	if trouble := o.trouble(); trouble != k.trouble {
		if k.trouble = trouble; trouble != "" {
			slog.Info("no answer of use from NTP", "error", trouble)
		}
	}
	if len(o.answers) == 0 {
		k.unconfirmed = nil
		k.backOff(errors.Is(errors.Join(o.failures...), ntp.ErrRefused))
		return nil
	}
	offsets := make([]offset, len(o.answers))
	for i, a := range o.answers {
		offsets[i] = offset{server: a.server, ahead: a.Now().Sub(k.system.now()), delay: a.Delay}
	}
	best := choose(offsets)
	act := correction(best, k.boot.Synced, k.unconfirmed)
	if k.unconfirmed = nil; act == confirm {
		k.unconfirmed = &best
		k.backOff(false)
		return nil
	}
	if err := k.correct(best, act); err != nil {
		k.trouble = err.Error()
		k.backOff(false)
		return err
	}
	k.retry, k.next = 0, time.Now().Add(k.poll)
	return nil
}

// backOff keeps asking every minute for as long as the clock was never set.
func (k *keeper) backOff(refused bool) {
	longest := shortPoll
	if k.boot.Synced {
		longest = longPoll
	}
	if k.retry = min(max(2*k.retry, k.firstRetry), longest); refused {
		k.retry = longest
	}
	k.next = time.Now().Add(k.retry)
}

func (k *keeper) correct(o offset, act action) error {
	next, rest := *k.boot, o
	if act == step {
		if err := k.system.step(o.ahead); err != nil {
			return fmt.Errorf("setting the clock: %w", err)
		}
		rest.ahead = 0
		if next.Steps++; o.ahead < -rewind {
			next.Rewinds++
		}
	}
	if next.Synced = true; next.ClockTrust != k.boot.ClockTrust {
		slog.Info("NTP set the clock", "server", o.server, "offset", o.ahead)
		// Saving at once is what lowers a saved time that was wrong.
		k.nextSave = time.Time{}
		if err := k.note(next); err != nil {
			return err
		}
	}
	k.poll = nextPoll(k.poll, o.ahead)
	k.last = &Sync{Server: o.server, At: k.system.now().UTC(), Offset: o.ahead.Round(time.Microsecond).String(), Delay: o.delay.Round(time.Microsecond).String()}
	if err := k.system.slew(rest, k.poll); err != nil {
		return fmt.Errorf("adjusting the clock: %w", err)
	}
	return nil
}
