// Package wait lets a controller say why it cannot go on. The console and
// `osctl status` print these words, so they are written for people.
//
// A controller that is blocked on several things returns them with errors.Join.
package wait

import "fmt"

// Error is an expected reason not to go on. Unlike other errors it causes no
// retry: the controller runs again when an input changes or it asks to.
type Error struct {
	// Reason completes the words "waiting for".
	Reason string
	// Fault marks what only another config can mend.
	Fault bool
}

func (e *Error) Error() string { return "waiting for " + e.Reason }

// For names what is awaited, as in For("etcd at %s", addr).
func For(format string, args ...any) error {
	return &Error{Reason: fmt.Sprintf(format, args...)}
}

// Fault says, in a whole sentence, which part of the config cannot be carried out.
func Fault(format string, args ...any) error {
	return &Error{Reason: fmt.Sprintf(format, args...), Fault: true}
}
