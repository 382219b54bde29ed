package faults

import "time"

// Outcome is what a client learnt of a call.
type Outcome string

// The outcomes. A read that fails is not kept.
const (
	Read     Outcome = "read"
	Written  Outcome = "written"
	Conflict Outcome = "conflict"
	Unknown  Outcome = "unknown"
)

// Operation is one call. A list is its tokens, each followed by a space.
type Operation struct {
	Client  int     `json:"client"`
	Key     string  `json:"key"`
	Outcome Outcome `json:"outcome"`
	// List is what was read, or what the write expected to find.
	List  string `json:"list"`
	Token string `json:"token,omitempty"`
	// Call and Return count from the start of the run.
	Call   time.Duration `json:"call"`
	Return time.Duration `json:"return"`
}

func (o Operation) result() string { return o.List + o.Token + " " }

// Event is a list as the watch showed it.
type Event struct {
	Key  string `json:"key"`
	List string `json:"list"`
	// Relisted marks one that follows a gap, of which the apiserver has told.
	Relisted bool `json:"relisted,omitempty"`
}

// History is all that the clients saw. Every list starts empty.
type History struct {
	Operations []Operation `json:"operations"`
	Events     []Event     `json:"events"`
	// Final has each key's list after the last write has ended.
	Final map[string]string `json:"final"`
}

// Count returns how many operations had the outcome.
func (h History) Count(outcome Outcome) (count int) {
	for _, o := range h.Operations {
		if o.Outcome == outcome {
			count++
		}
	}
	return count
}
