package guestagent

import "io"

const (
	// delimiter is no part of any JSON text. From the host it drops what has come
	// so far, and from the agent it marks where the host may start to read.
	delimiter = 0xff
	// maxRequest is far more than any command that the agent knows needs.
	maxRequest = 64 << 10
)

// framer cuts a stream into JSON objects. A json.Decoder will not do: it never
// gets past an error, and the stream outlasts clients that stop halfway.
type framer struct {
	text            []byte
	depth           int
	quoted, escaped bool
}

// nextObject skips all that lies between objects. One that is too long comes cut short.
func nextObject(r io.ByteReader) ([]byte, error) {
	var f framer
	for {
		b, err := r.ReadByte()
		if err != nil {
			return nil, err
		}
		if b == delimiter {
			f = framer{}
		} else if (f.depth > 0 || b == '{') && f.add(b) {
			return f.text, nil
		}
	}
}

func (f *framer) add(b byte) (complete bool) {
	if len(f.text) < maxRequest {
		f.text = append(f.text, b)
	}
	switch {
	case f.escaped:
		f.escaped = false
	case f.quoted:
		f.quoted, f.escaped = b != '"', b == '\\'
	case b == '"':
		f.quoted = true
	case b == '{':
		f.depth++
	case b == '}':
		f.depth--
	}
	return f.depth == 0
}
