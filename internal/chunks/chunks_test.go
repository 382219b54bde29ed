package chunks

import (
	"bytes"
	"crypto/rand"
	"io"
	"slices"
	"testing"
	"testing/iotest"
)

func TestWhatIsWrittenReadsBack(t *testing.T) {
	data := make([]byte, 2*Size+1)
	rand.Read(data)
	var messages [][]byte
	n, err := Writer(func(chunk []byte) error {
		// A message without data is no end.
		messages = append(messages, slices.Clone(chunk), nil)
		return nil
	}).Write(data)
	if n != len(data) || err != nil || len(messages) != 6 {
		t.Fatalf("%d bytes in %d messages, %v", n, len(messages), err)
	}
	got, err := io.ReadAll(iotest.HalfReader(NewReader(messages[0], func() ([]byte, error) {
		if messages = messages[1:]; len(messages) == 0 {
			return nil, io.EOF
		}
		return messages[0], nil
	})))
	if !bytes.Equal(got, data) || err != nil {
		t.Errorf("%d bytes came back, %v", len(got), err)
	}
}
