package membership

import "slices"

// Space is how a member's database fills its file. It is zero for a member that does not answer.
type Space struct{ Size, InUse, Quota int64 }

const (
	// warnPercent of the quota leaves time to act.
	warnPercent = 70
	// clearPercent keeps an alarm from being cleared only to be raised by the next write.
	clearPercent = 90
	// leastGain is not worth stopping a member for.
	leastGain = 4 << 20
)

// Fullness is the share of the quota that the file takes, in steps of five
// percent. It is zero until people should hear of it.
func (s Space) Fullness() int {
	if s.Quota <= 0 || s.Size*100 < s.Quota*warnPercent {
		return 0
	}
	return int(s.Size*20/s.Quota) * 5
}

// Fragmented reports whether defragmenting is worth its pause. Near the quota, less gain is.
func (s Space) Fragmented() bool {
	if free := s.Size - s.InUse; s.Fullness() == 0 {
		return free >= max(s.Size/4, leastGain)
	}
	return s.Size-s.InUse >= s.Quota/20
}

// ToDefragment lists the fragmented voters in the order of their turns, the leader last.
func (ms Members) ToDefragment() (names []string) {
	for _, leader := range []bool{false, true} {
		for _, m := range ms {
			if m.Leader == leader && !m.Learner && m.Space.Fragmented() {
				names = append(names, m.Name)
			}
		}
	}
	return names
}

// HaveRoom reports whether every member that answers is clear of its quota.
func (ms Members) HaveRoom() bool {
	return !slices.ContainsFunc(ms, func(m Member) bool { return m.Space.Size*100 > m.Space.Quota*clearPercent })
}

// MayExpel decides whether the member that etcd has found corrupt may be removed.
// While that alarm stands no member counts as healthy, so this goes by who answers.
func (ms Members) MayExpel(id uint64) bool {
	others, answering := 0, 0
	for _, m := range ms {
		if m.ID != id && !m.Learner {
			others++
			if m.Space.Quota > 0 {
				answering++
			}
		}
	}
	// Of two that differ, nobody can say which is right.
	return others >= 2 && answering >= quorum(others)
}
