package membership

import "time"

// Step is the one thing to do next.
type Step int

// The steps.
const (
	// Wait does nothing.
	Wait Step = iota
	// Add makes the node a learner.
	Add
	// Resume hands the node the learner that was already made for it.
	Resume
	// Remove takes the member out.
	Remove
	// Promote makes the learner a voter.
	Promote
)

// Join answers a node that has no log and wants to be a member. It returns the
// member that the step is about, or that stands in the way.
func (ms Members) Join(name string) (Step, Member) {
	if own, ok := ms.Named(name); ok {
		if own.Learner && !own.Started {
			return Resume, own
		}
		// The log that this member promised to keep is gone, and its votes with it.
		return Remove, own
	}
	if learner, ok := ms.Learner(); ok {
		return Wait, learner
	}
	return Add, Member{}
}

// Progress is the leader's memory of its learner.
type Progress struct {
	id      uint64
	applied uint64
	movedAt time.Time
	// target is the leader's index at the previous look. A busy leader is always
	// a little ahead of its present one.
	target uint64
}

// Review is the leader's look at its learner, given its own applied index. The
// learner is dropped once its index has stood still for longer than patience.
func (p Progress) Review(learner Member, leaderApplied uint64, now time.Time, patience time.Duration) (Step, Progress) {
	if p.id != learner.ID {
		p = Progress{id: learner.ID, movedAt: now, target: leaderApplied}
	}
	caughtUp := learner.Healthy && learner.Applied >= p.target
	if learner.Applied > p.applied {
		p.applied, p.movedAt = learner.Applied, now
	}
	p.target = leaderApplied
	switch {
	case caughtUp:
		return Promote, p
	case now.Sub(p.movedAt) > patience:
		return Remove, p
	}
	return Wait, p
}
