package reach

import (
	"context"
	"io"
	"time"
)

// race runs the attempts together, and returns the first success or final
// error. If all fail, it returns the error of the one that is listed first.
func race[T io.Closer](ctx context.Context, final func(error) bool, attempts ...func(context.Context) (T, error)) (T, error) {
	type result struct {
		index int
		value T
		err   error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results, over := make(chan result), make(chan struct{})
	defer close(over)
	for i, attempt := range attempts {
		go func() {
			value, err := attempt(ctx)
			select {
			case results <- result{i, value, err}:
			case <-over:
				if err == nil {
					_ = value.Close() // Nothing was sent on it.
				}
			}
		}()
	}
	var first result
	for range attempts {
		next := <-results
		if next.err == nil || final(next.err) {
			return next.value, next.err
		}
		if next.index == 0 {
			first = next
		}
	}
	return first.value, first.err
}

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
