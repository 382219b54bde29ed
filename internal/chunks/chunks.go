// Package chunks turns a stream of messages into a reader or a writer.
package chunks

import "io"

// Size is the most data that Writer puts in one message.
const Size = 256 << 10

type reader struct {
	pending []byte
	receive func() ([]byte, error)
}

// NewReader reads first, and then whatever receive returns, up to its first error.
func NewReader(first []byte, receive func() ([]byte, error)) io.Reader {
	return &reader{first, receive}
}

func (r *reader) Read(p []byte) (n int, err error) {
	for len(r.pending) == 0 {
		if r.pending, err = r.receive(); err != nil {
			return 0, err
		}
	}
	n = copy(p, r.pending)
	r.pending = r.pending[n:]
	return n, nil
}

// Writer sends what is written to it. The function must not keep its argument.
type Writer func([]byte) error

// Write implements io.Writer.
func (send Writer) Write(p []byte) (n int, err error) {
	for n < len(p) {
		chunk := p[n:min(n+Size, len(p))]
		if err := send(chunk); err != nil {
			return n, err
		}
		n += len(chunk)
	}
	return n, nil
}
