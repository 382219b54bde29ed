package secrets

import (
	"errors"
	"slices"

	"filippo.io/age"
)

// fileKeySize is that of the key which age wraps for each recipient.
const fileKeySize = 16

// stanzaList is an identity that opens nothing, and keeps the header that it is shown.
type stanzaList []*age.Stanza

// Unwrap implements age.Identity.
func (l *stanzaList) Unwrap(stanzas []*age.Stanza) ([]byte, error) {
	*l = slices.Clone(stanzas)
	return nil, age.ErrIncorrectIdentity
}

// Readers reports which of the public keys open the file, and how many other keys do.
func Readers(sealed []byte, keys []string) (opens []bool, others int, err error) {
	var header stanzaList
	if _, err := age.Decrypt(unarmored(sealed), &header); !errors.As(err, new(*age.NoIdentityMatchError)) {
		return nil, 0, errDamaged
	}
	for _, key := range keys {
		recipient, err := parseRecipient(key)
		if err != nil {
			return nil, 0, err
		}
		// Every stanza for an SSH key starts with the same short hash of that key.
		sample, err := recipient.Wrap(make([]byte, fileKeySize))
		if err != nil {
			return nil, 0, err
		}
		before := len(header)
		header = slices.DeleteFunc(header, func(s *age.Stanza) bool {
			return s.Type == sample[0].Type && len(s.Args) > 0 && s.Args[0] == sample[0].Args[0]
		})
		opens = append(opens, len(header) < before)
	}
	return opens, len(header), nil
}
