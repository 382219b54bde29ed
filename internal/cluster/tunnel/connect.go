package tunnel

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/hashicorp/yamux"
)

const (
	maxHeadSize = 4 << 10
	// headTimeout is how long a request may take to arrive.
	headTimeout = 30 * time.Second
	// linger is how long one direction goes on after the other has failed.
	linger = 5 * time.Second
)

// target is what a CONNECT request asks for.
type target struct {
	// host is a node's name, an IP or a DNS name.
	host string
	port uint16
}

func (t target) String() string { return net.JoinHostPort(t.host, strconv.Itoa(int(t.port))) }

// readHead returns the first line of an HTTP message. It reads a byte at a time,
// so as to leave what follows the head where it is.
func readHead(r io.Reader) (string, error) {
	var head []byte
	for next := make([]byte, 1); !bytes.HasSuffix(head, []byte("\r\n\r\n")); head = append(head, next[0]) {
		if len(head) == maxHeadSize {
			return "", errors.New("the HTTP head is too long")
		}
		if _, err := io.ReadFull(r, next); err != nil {
			return "", err
		}
	}
	line, _, _ := strings.Cut(string(head), "\r\n")
	return line, nil
}

func readRequest(r io.Reader) (target, error) {
	line, err := readHead(r)
	if err != nil {
		return target{}, err
	}
	if words := strings.Fields(line); len(words) == 3 && words[0] == "CONNECT" {
		host, portText, splitErr := net.SplitHostPort(words[1])
		port, portErr := strconv.ParseUint(portText, 10, 16)
		if splitErr == nil && portErr == nil && host != "" && port != 0 {
			return target{host, uint16(port)}, nil
		}
	}
	return target{}, errors.New("the request is not CONNECT HOST:PORT")
}

// request asks the other end for a connection, which conn then is.
func request(conn io.ReadWriter, to target) error {
	if _, err := fmt.Fprintf(conn, "CONNECT %[1]s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", to); err != nil {
		return err
	}
	line, err := readHead(conn)
	if err != nil {
		return err
	}
	code, reason, _ := strings.Cut(strings.TrimPrefix(line, "HTTP/1.1 "), " ")
	if code != "200" {
		return errors.New(printable(reason))
	}
	return nil
}

// refuseRequest puts the cause in the status line, which is all that the
// apiserver passes on to kubectl.
func refuseRequest(conn io.Writer, code int, cause error) {
	// The connection is closed next, which tells the client if this does not.
	_, _ = fmt.Fprintf(conn, "HTTP/1.1 %d %.1000s\r\nContent-Length: 0\r\n\r\n", code, printable(cause.Error()))
}

func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}

// answer serves one CONNECT request, and closes conn.
func (t *Tunnel) answer(ctx context.Context, conn net.Conn, choose func(view, target) way) {
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	impatient := time.AfterFunc(headTimeout, func() { _ = conn.SetDeadline(time.Now()) })
	to, err := readRequest(conn)
	impatient.Stop()
	if err != nil {
		refuseRequest(conn, 400, err)
		return
	}
	far, err := t.follow(ctx, t.decide(ctx, func(v view) way { return choose(v, to) }), to)
	if err != nil {
		refuseRequest(conn, 502, err)
		return
	}
	defer func() { _ = far.Close() }()
	defer context.AfterFunc(ctx, func() { _ = far.SetDeadline(time.Now()) })()
	if _, err := io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n"); err != nil {
		return
	}
	var upstream sync.WaitGroup
	upstream.Go(func() { forward(far, conn) })
	forward(conn, far)
	upstream.Wait()
}

// forward copies one direction, and passes its end on.
func forward(to, from net.Conn) {
	_, err := io.Copy(to, from)
	// To yamux, the loss of a session is an ordinary end of its streams.
	if stream, ok := from.(*yamux.Stream); err != nil || ok && stream.Session().IsClosed() {
		_ = to.SetDeadline(time.Now().Add(linger))
		_ = from.SetDeadline(time.Now().Add(linger))
	}
	if half, ok := to.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	} else {
		// A yamux stream can still be read after this.
		_ = to.Close()
	}
}
