package reach

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/pkg/machinery/client"
)

const (
	// firstGrace covers a machined that is restarting as a command begins.
	firstGrace = 4 * time.Second
	// lostGrace is how long a node that did answer has to come back.
	lostGrace = time.Minute
	// maxAttempts ends a call that itself makes machined crash.
	maxAttempts = 4
)

// Lost reports whether a call ended with its connection, and not with an answer.
func Lost(err error) bool {
	switch s := status.Convert(err); s.Code() {
	case codes.Unavailable, codes.Canceled, codes.DeadlineExceeded:
		// Nodes use these codes too, and Message leaves only a node's own words as they are.
		return client.Message(s.Err()) != s.Message()
	default:
		return false
	}
}

// Refused reports whether err means that the files or the key do not fit the
// machine that answered, which no waiting mends.
func Refused(err error) bool {
	for _, reason := range []error{client.ErrWrongClaimCode, client.ErrOtherCluster, client.ErrOtherNode} {
		if errors.Is(err, reason) {
			return true
		}
	}
	return status.Code(err) == codes.PermissionDenied || status.Code(err) == codes.Unauthenticated
}

// Named puts an error in plain words, after the name of its node.
func Named(node string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %s", node, client.Message(err))
}

// Connect is Dial with a few seconds of patience.
func (r *Router) Connect(ctx context.Context, node string) (*client.Client, error) {
	return r.dialFor(ctx, node, firstGrace)
}

func (r *Router) dialFor(ctx context.Context, node string, grace time.Duration) (*client.Client, error) {
	if grace == firstGrace {
		var release func()
		ctx, release = r.hurry.bound(ctx)
		defer release()
	}
	for start := time.Now(); ; {
		c, err := r.Dial(ctx, node)
		if r.claiming && errors.Is(err, client.ErrBlank) {
			c, err = r.Claim(ctx, node, r.claims)
		} else if r.claiming && errors.Is(err, client.ErrLocked) {
			c, err = r.DialLocked(ctx, node)
		}
		if !errors.Is(err, client.ErrUnreachable) || time.Since(start) > grace || !Sleep(ctx, Poll) {
			return c, r.late(ctx, node, err)
		}
	}
}

// Call connects to a node and runs call, again if the connection is lost
// meanwhile. So call must be safe to repeat.
func (r *Router) Call(ctx context.Context, node string, call func(*client.Client) error) error {
	for grace, attempt := firstGrace, 1; ; grace, attempt = lostGrace, attempt+1 {
		c, err := r.dialFor(ctx, node, grace)
		if err != nil {
			return err
		}
		err = call(c)
		Close(c)
		if !Lost(err) || attempt == maxAttempts || !Sleep(ctx, Poll) {
			return err
		}
	}
}

// Persist is Call for as long as ctx lasts, while the node is silent, blank, or says
// that it cannot answer yet. It tells waiting what it is waiting for.
func (r *Router) Persist(ctx context.Context, node string, waiting func(reason string), call func(*client.Client) error) error {
	for {
		c, err := r.Dial(ctx, node)
		if err == nil {
			err = call(c)
			Close(c)
		}
		absent := errors.Is(err, client.ErrUnreachable) || errors.Is(err, client.ErrBlank)
		if err == nil || (ctx.Err() == nil && !absent && !Lost(err) && status.Code(err) != codes.Unavailable) {
			return err
		}
		if ctx.Err() == nil && !absent {
			waiting(client.Message(err))
		}
		if !Sleep(ctx, 2*Poll) {
			return fmt.Errorf("%w (%s)", context.Cause(ctx), client.Message(err))
		}
	}
}

// Follow runs stream, and again whenever the node went away and is back, until
// ctx ends or the node refuses. It calls lost each time that the node goes.
func (r *Router) Follow(ctx context.Context, node string, stream func(*client.Client) error, lost func()) error {
	const forever = time.Duration(1<<63 - 1)
	for grace := firstGrace; ; grace = forever {
		c, err := r.dialFor(ctx, node, grace)
		if err == nil {
			err = stream(c)
			Close(c)
		}
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil && !Lost(err):
			return err
		}
		lost()
		Sleep(ctx, time.Second)
	}
}

// Each runs do for all nodes at once, and returns their errors by name.
func Each(nodes []string, do func(index int, node string) error) error {
	errs := make([]error, len(nodes))
	var wg sync.WaitGroup
	for i, node := range nodes {
		wg.Go(func() { errs[i] = Named(node, do(i, node)) })
	}
	wg.Wait()
	return errors.Join(errs...)
}
