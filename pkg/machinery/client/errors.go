package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"syscall"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// The reasons why Dial fails. Match them with errors.Is.
var (
	ErrUnreachable    = errors.New("unreachable")
	ErrBlank          = errors.New("the node is blank")
	ErrClaimed        = errors.New("the node is not blank")
	ErrWrongClaimCode = errors.New("wrong claim code")
	ErrOtherCluster   = errors.New("a node of another cluster")
	ErrOtherNode      = errors.New("another node")
	// ErrLocked matches ErrUnreachable too: until it is unlocked, the node is as good as off.
	ErrLocked = fmt.Errorf("the node's disk is locked: %w", ErrUnreachable)
)

// Error is a failure to connect. It reads as a cause and a next step.
type Error struct {
	// Reason is one of the Err values.
	Reason error
	// Peer is what the server claimed to be, if it got that far. It is not verified.
	Peer    identity.Subject
	message string
}

func (e *Error) Error() string { return e.message }

// Unwrap returns the reason.
func (e *Error) Unwrap() error { return e.Reason }

var errNotKeelson = mismatch(ErrUnreachable, identity.Subject{}, "what answers there is not a Keelson node; check the address and the port")

func mismatch(reason error, peer identity.Subject, format string, args ...any) error {
	return &Error{Reason: reason, Peer: peer, message: fmt.Sprintf(format, args...)}
}

// dialError puts a failed connection attempt in plain words.
func dialError(addr string, err error) error {
	if known, ok := errors.AsType[*Error](err); ok {
		return known
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return errNotKeelson
	}
	return mismatch(ErrUnreachable, identity.Subject{}, "no answer at %s (%s); check that the node is on, and that the address is right", addr, networkCause(err))
}

func networkCause(err error) string {
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return "the name " + dns.Name + " does not resolve"
	}
	if netErr, ok := errors.AsType[net.Error](err); ok && netErr.Timeout() {
		return "timed out"
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return "the connection was closed"
	}
	if strings.Contains(err.Error(), "tls: ") {
		return "the TLS handshake failed"
	}
	return Message(err)
}

// Message puts an error from Dial or from a call in plain words. What a node
// wrote for people, and any context wrapped around it, is kept.
func Message(err error) string {
	if err == nil {
		return ""
	}
	var call interface {
		error
		GRPCStatus() *status.Status
	}
	switch {
	case errors.As(err, &call):
		return strings.Replace(err.Error(), call.Error(), statusMessage(call.GRPCStatus()), 1)
	case errors.Is(err, context.DeadlineExceeded):
		return strings.Replace(err.Error(), context.DeadlineExceeded.Error(), "timed out", 1)
	case errors.Is(err, context.Canceled):
		return strings.Replace(err.Error(), context.Canceled.Error(), "interrupted", 1)
	}
	return err.Error()
}

// gRPC makes errors of its own with the codes that nodes use, so only their words
// tell them apart. Only the opening counts: a node may well speak of draining or
// of a deadline.
var transportOpenings = []string{
	"connection error: ", "transport: ", "transport is closing", "closing transport", "error reading from server", "keepalive ping",
	"the connection is draining", "the connection is closing", "the stream is rejected", "stream terminated by RST_STREAM", "received prior goaway",
	"context deadline exceeded", "context canceled", "received context error", "latest balancer error", "last connection error", "grpc: ",
	"write tcp ", "read tcp ", "write unix ", "read unix ", "io: read/write on closed pipe",
}

func statusMessage(s *status.Status) string {
	text := s.Message()
	if s.Code() == codes.Unimplemented && strings.HasPrefix(text, "unknown ") {
		return "the node's release does not have this command; upgrade the node, or use an osctl of its release"
	}
	for _, words := range transportOpenings {
		if text == "" || text == io.EOF.Error() || strings.HasPrefix(text, words) {
			return transportMessage(s.Code(), text)
		}
	}
	return text
}

func transportMessage(code codes.Code, text string) string {
	// A reconnection that met the wrong node carries our own words, quoted.
	if _, quoted, ok := strings.Cut(text, refusedPeer); ok {
		if words, err := strconv.Unquote(`"` + quoted); err == nil {
			return words
		}
	}
	switch code {
	case codes.DeadlineExceeded:
		return "the node did not answer in time; see what it waits for with: osctl status"
	case codes.Canceled:
		return "interrupted"
	case codes.Unavailable:
		return "the connection to the node was lost; it may be restarting, so check with: osctl status"
	case codes.ResourceExhausted:
		return "the message is too large for the machine API"
	default:
		if text == "" {
			return "the node refused the request without a reason; see: osctl logs machined"
		}
		return text
	}
}
