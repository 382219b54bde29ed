package localnet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const (
	socketName  = "dial.sock"
	maxLine     = 1024
	dialTimeout = 5 * time.Second

	answerOK      = "ok"
	answerRefused = "refused"
)

// ErrStopped means that nothing runs the cluster's machines, as after a reboot of the host.
var ErrStopped = errors.New("the local cluster is not running; start each node with: osctl cluster power NODE on")

// DialFunc opens a TCP connection inside a cluster's network.
type DialFunc func(ctx context.Context, addr netip.AddrPort) (net.Conn, error)

// Dialer returns a function that connects to "ip:port" in the network of the
// local cluster in clusterDir. It reports false if there is no such cluster.
func Dialer(clusterDir string) (dial func(ctx context.Context, addr string) (net.Conn, error), ok bool) {
	if _, err := os.Stat(StateFile(clusterDir)); err != nil {
		return nil, false
	}
	return func(ctx context.Context, addr string) (net.Conn, error) {
		conn, err := DialSocket(ctx, filepath.Join(StateDir(clusterDir), socketName))
		if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, os.ErrNotExist) {
			return nil, ErrStopped
		}
		if err != nil {
			return nil, err
		}
		stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
		err = request(conn, addr)
		if !stop() {
			err = ctx.Err()
		}
		if err != nil {
			_ = conn.Close()
			return nil, fmt.Errorf("dial %s: %w", addr, err)
		}
		return conn, nil
	}, true
}

func request(conn net.Conn, addr string) error {
	if _, err := fmt.Fprintln(conn, addr); err != nil {
		return err
	}
	switch answer, err := readLine(conn); {
	case err != nil:
		return err
	case answer == answerOK:
		return nil
	case answer == answerRefused:
		return syscall.ECONNREFUSED
	default:
		return errors.New(answer)
	}
}

// Listen opens the socket that Dialer connects to.
func Listen(clusterDir string) (net.Listener, error) {
	return ListenSocket(filepath.Join(StateDir(clusterDir), socketName))
}

// Answer serves one connection from Listen, until either side closes it.
func Answer(ctx context.Context, client net.Conn, dial DialFunc) {
	server, err := dialFor(ctx, client, dial)
	if err != nil {
		answer := strings.ReplaceAll(err.Error(), "\n", " ")
		if errors.Is(err, syscall.ECONNREFUSED) {
			answer = answerRefused
		}
		_, _ = fmt.Fprintln(client, answer)
		_ = client.Close()
		return
	}
	// A client that has left shows up in Splice.
	_, _ = fmt.Fprintln(client, answerOK)
	Splice(client, server)
}

func dialFor(ctx context.Context, client net.Conn, dial DialFunc) (net.Conn, error) {
	line, err := readLine(client)
	if err != nil {
		return nil, err
	}
	addr, err := netip.ParseAddrPort(line)
	if err != nil {
		return nil, errors.New("nodes of a local cluster are reached by IP address and port")
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return dial(ctx, addr)
}

// readLine reads byte by byte, since what follows the line is not ours.
func readLine(r io.Reader) (string, error) {
	line := make([]byte, maxLine)
	for i := range line {
		if _, err := io.ReadFull(r, line[i:i+1]); err != nil {
			return "", err
		}
		if line[i] == '\n' {
			return string(line[:i]), nil
		}
	}
	return "", errors.New("line too long")
}

// Splice copies both ways, passing on half-closes, and then closes both connections.
func Splice(a, b net.Conn) {
	closeBoth := func() { _, _ = a.Close(), b.Close() }
	defer closeBoth()
	relay := func(to, from net.Conn) {
		_, err := io.Copy(to, from)
		half, ok := to.(interface{ CloseWrite() error })
		if err != nil || !ok || half.CloseWrite() != nil {
			closeBoth()
		}
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		relay(a, b)
	}()
	relay(b, a)
	<-done
}
