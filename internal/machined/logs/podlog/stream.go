package podlog

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// Poll is how often a log that is followed is read.
const Poll = 250 * time.Millisecond

// Query picks lines of a container's log.
type Query struct {
	Name
	// Previous takes the run before the latest.
	Previous bool
	// Tail, if positive, starts this many lines before the end.
	Tail int
	// After, if set, starts with the first later line, in whichever run that is.
	After time.Time
	// Follow goes on with new lines and later runs.
	Follow bool
}

// Stream hands over the lines under root that q picks. It calls caughtUp whenever there are no more for now.
func Stream(ctx context.Context, root string, q Query, each func(Line) error, caughtUp func() error) error {
	runs, err := q.runs(root)
	if err != nil {
		return err
	}
	q.Name = runs[0].Name
	each = q.filter(ctx, runs[0], each)
	reader := runs[0].Open(false)
	defer func() { reader.Close() }()
	for seen := runs[0].Path; ; {
		// The next run was known before this read, which therefore reaches the end of its own.
		if err := reader.Read(each); err != nil {
			return err
		}
		if len(runs) > 1 {
			reader.Close()
			runs = runs[1:]
			reader, seen = runs[0].Open(false), runs[0].Path
			continue
		}
		if err := caughtUp(); err != nil || !q.Follow {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(Poll):
		}
		now := Runs(root, q.Name)
		runs = append(runs, now[1+slices.IndexFunc(now, func(run Run) bool { return run.Path == seen }):]...)
	}
}

// runs returns those that are to be read.
func (q Query) runs(root string) ([]Run, error) {
	runs, err := find(root, q.Name)
	if err != nil {
		return nil, err
	}
	if q.Previous {
		if runs = runs[:len(runs)-1]; len(runs) == 0 {
			return nil, fmt.Errorf("%w: %s has no earlier run, or the kubelet has removed it", ErrNotFound, q.Name)
		}
	}
	if q.After.IsZero() {
		runs = runs[len(runs)-1:]
	}
	return runs, nil
}

// filter drops the lines before the first that q asks for.
func (q Query) filter(ctx context.Context, first Run, each func(Line) error) func(Line) error {
	skip := 0
	if q.Tail > 0 && q.After.IsZero() {
		// Counting reads the files twice, and holds no lines in memory.
		counter := first.Open(false)
		_ = counter.Read(func(Line) error { skip++; return ctx.Err() }) // The second reading reports any failure.
		counter.Close()
		skip -= q.Tail
	}
	begun := q.After.IsZero()
	return func(line Line) error {
		if begun = begun || line.Time.After(q.After); !begun || skip > 0 {
			skip--
			return ctx.Err()
		}
		return each(line)
	}
}
