package document

import (
	"errors"
	"fmt"
)

// The reasons for refusing a document. Match them with errors.Is.
var (
	ErrMalformed     = errors.New("malformed")
	ErrIncomplete    = errors.New("a document is missing")
	ErrVersion       = errors.New("made by a newer release")
	ErrAltered       = errors.New("altered")
	ErrUnknownSigner = errors.New("unknown signer")
	ErrWrongRole     = errors.New("signer has the wrong role")
	ErrForeign       = errors.New("for another cluster")
	ErrOtherNode     = errors.New("for another node")
	ErrOlder         = errors.New("older generation")
	ErrOlderEpoch    = errors.New("older epoch")
	ErrOlderKeys     = errors.New("keys from before a rotation")
	ErrConflict      = errors.New("same generation with other content")
	ErrImmutable     = errors.New("changes a fixed setting")
	ErrSecrets       = errors.New("secrets do not suffice")
	ErrInvalid       = errors.New("invalid content")
)

// refusal matches its reason without repeating the reason's text.
type refusal struct {
	reason  error
	message string
}

func (r *refusal) Error() string { return r.message }
func (r *refusal) Unwrap() error { return r.reason }

func refuse(reason error, format string, args ...any) error {
	return &refusal{reason: reason, message: fmt.Sprintf(format, args...)}
}
