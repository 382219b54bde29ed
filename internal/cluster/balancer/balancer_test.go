package balancer

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// backendServer answers each line with its name. After the line "echo" it reads
// to the end, and only then sends everything back.
type backendServer struct {
	Server
	listener net.Listener
	silent   atomic.Bool
	unready  atomic.Bool
	delay    atomic.Int64
	checks   atomic.Int64
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func startServer(t *testing.T, name string) *backendServer {
	s := &backendServer{listener: listen(t)}
	s.Server = Server{Name: name, Addr: s.listener.Addr().String()}
	go func() {
		for {
			conn, err := s.listener.Accept()
			if err != nil {
				return
			}
			go s.serve(conn)
		}
	}()
	return s
}

func (s *backendServer) serve(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	r := bufio.NewReader(conn)
	for {
		line, err := r.ReadString('\n')
		switch {
		case err != nil:
			return
		case s.silent.Load():
		case line == "echo\n":
			all, _ := io.ReadAll(r)
			_, _ = conn.Write(all)
		case line == "ready?\n":
			time.Sleep(time.Duration(s.delay.Load()))
			s.checks.Add(1)
			_, _ = fmt.Fprintln(conn, !s.unready.Load())
		default:
			_, _ = fmt.Fprintln(conn, s.Name)
		}
	}
}

func ask(conn net.Conn, question string) (string, error) {
	if _, err := fmt.Fprintln(conn, question); err != nil {
		return "", err
	}
	answer, err := bufio.NewReader(conn).ReadString('\n')
	return strings.TrimSpace(answer), err
}

func checkReady(ctx context.Context, s Server) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.Addr)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	answer, err := ask(conn, "ready?")
	if err == nil && answer != "true" {
		return ErrUnready
	}
	return err
}

type fixture struct {
	*Balancer
	t    *testing.T
	addr string
}

func startBalancer(t *testing.T, servers ...*backendServer) fixture {
	t.Parallel()
	l := listen(t)
	f := fixture{New("test", checkReady), t, l.Addr().String()}
	f.set(servers...)
	done := make(chan error)
	go func() { done <- f.Serve(t.Context(), l) }()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	return f
}

func (f fixture) set(servers ...*backendServer) {
	var list []Server
	for _, s := range servers {
		list = append(list, s.Server)
	}
	f.SetServers(list)
}

// awaitHealthy waits, on Changed alone, until just these servers are healthy.
func (f fixture) awaitHealthy(want ...string) {
	f.t.Helper()
	for timeout := time.After(time.Minute); ; {
		var got []string
		for _, s := range f.Status() {
			if s.Healthy {
				got = append(got, s.Name)
			}
		}
		if slices.Equal(got, want) {
			return
		}
		select {
		case <-f.Changed():
		case <-timeout:
			f.t.Fatalf("want %v healthy, have %+v", want, f.Status())
		}
	}
}

// connect returns a new connection, and the server that it reached.
func (f fixture) connect() (net.Conn, string) {
	f.t.Helper()
	conn, err := net.Dial("tcp", f.addr)
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	name, err := ask(conn, "who?")
	if err != nil {
		f.t.Fatal(err)
	}
	return conn, name
}

func (f fixture) connectTo(want string) net.Conn {
	f.t.Helper()
	conn, name := f.connect()
	if name != want {
		f.t.Fatalf("reached %s, want %s", name, want)
	}
	return conn
}

func (f fixture) expectAlive(conn net.Conn) {
	f.t.Helper()
	if _, err := ask(conn, "who?"); err != nil {
		f.t.Fatalf("the connection was dropped: %v", err)
	}
}

func (f fixture) expectDropped(conn net.Conn) {
	f.t.Helper()
	var netErr net.Error
	if _, err := conn.Read(make([]byte, 1)); err == nil || errors.As(err, &netErr) && netErr.Timeout() {
		f.t.Fatalf("the connection was not dropped: %v", err)
	}
}

func (f fixture) awaitChecks(s *backendServer, n int64) {
	f.t.Helper()
	want := s.checks.Load() + n
	for deadline := time.Now().Add(time.Minute); s.checks.Load() < want; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatalf("%s is no longer checked", s.Name)
		}
	}
}

func TestAServerThatWaversKeepsItsConnections(t *testing.T) {
	a, b := startServer(t, "a"), startServer(t, "b")
	f := startBalancer(t, a, b)
	f.Prefer("a")
	f.awaitHealthy("a", "b")
	conn := f.connectTo("a")
	spareFor := func(d time.Duration) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.timing.waver = d
	}

	spareFor(time.Hour)
	a.unready.Store(true)
	f.awaitHealthy("b")
	f.connectTo("b")
	f.awaitChecks(b, 2)
	a.unready.Store(false)
	f.awaitHealthy("a", "b")
	f.expectAlive(conn)

	spareFor(time.Second)
	a.unready.Store(true)
	f.expectDropped(conn)
}

func TestSpreadsOverHealthyServers(t *testing.T) {
	a, b, c := startServer(t, "a"), startServer(t, "b"), startServer(t, "c")
	c.unready.Store(true)
	f := startBalancer(t, a, b, c, a)
	f.Prefer("c")
	f.awaitHealthy("a", "b")
	count := map[string]int{}
	for range 10 {
		_, name := f.connect()
		count[name]++
	}
	if count["a"] != 5 || count["b"] != 5 {
		t.Errorf("connections went to %v", count)
	}

	c.unready.Store(false)
	f.awaitHealthy("a", "b", "c")
	for range 10 {
		f.connectTo("c")
	}
}

func TestAFleetDoesNotPileOnOneServer(t *testing.T) {
	first := map[string]bool{}
	for range 200 {
		b := New("test", checkReady)
		b.SetServers([]Server{{Name: "a"}, {Name: "b"}, {Name: "c"}})
		first[b.candidates()[0].Name] = true
	}
	if len(first) != 3 {
		t.Errorf("200 nodes chose only %v", first)
	}
}

func TestMovesOffASilentServer(t *testing.T) {
	a, b := startServer(t, "a"), startServer(t, "b")
	f := startBalancer(t, a, b)
	f.Prefer("a")
	f.awaitHealthy("a", "b")
	conn := f.connectTo("a")
	// The worst moment: a check has just passed.
	f.awaitChecks(a, 1)

	a.silent.Store(true)
	cut := time.Now()
	f.expectDropped(conn)
	f.connectTo("b")
	took := time.Since(cut)
	t.Logf("served again after %s", took)
	if took > 5*time.Second {
		t.Errorf("served again only after %s", took)
	}

	a.silent.Store(false)
	f.awaitHealthy("a", "b")
}

func TestFailsOverBeforeTheCheckNotices(t *testing.T) {
	a, b := startServer(t, "a"), startServer(t, "b")
	f := startBalancer(t, a, b)
	f.Prefer("a")
	f.awaitHealthy("a", "b")
	_ = a.listener.Close()
	f.connectTo("b")
}

func TestSlowServersKeepTheirConnections(t *testing.T) {
	for _, names := range [][]string{{"a"}, {"a", "b"}} {
		t.Run(strings.Join(names, ""), func(t *testing.T) {
			var servers []*backendServer
			for _, name := range names {
				servers = append(servers, startServer(t, name))
			}
			f := startBalancer(t, servers...)
			f.Prefer("a")
			f.awaitHealthy(names...)
			conn := f.connectTo("a")
			for _, s := range servers {
				s.delay.Store(int64(defaultTiming.late * 3 / 2))
			}
			f.awaitChecks(servers[0], 2)
			f.expectAlive(conn)
			if status := f.Status()[0]; !status.Healthy {
				t.Errorf("%+v", status)
			}
		})
	}
}

func TestUnhealthyServerIsUsedUntilThereIsABetter(t *testing.T) {
	a, b := startServer(t, "a"), startServer(t, "b")
	a.unready.Store(true)
	f := startBalancer(t, a)
	f.awaitChecks(a, 2)
	conn := f.connectTo("a")
	f.awaitChecks(a, 2)
	f.expectAlive(conn)
	if status := f.Status()[0]; status.Healthy || status.Reason != "not ready" || status.Connections != 1 {
		t.Errorf("%+v", status)
	}

	f.set(a, b)
	f.expectDropped(conn)
	f.connectTo("b")
}

func TestRemovedServerLosesItsConnections(t *testing.T) {
	a, b := startServer(t, "a"), startServer(t, "b")
	b.unready.Store(true)
	f := startBalancer(t, a)
	f.awaitHealthy("a")
	conn := f.connectTo("a")

	f.set(b)
	f.awaitChecks(b, 2)
	f.expectAlive(conn)
	f.set(a, b)
	f.awaitChecks(a, 2)
	f.expectAlive(conn)

	f.set(b)
	b.unready.Store(false)
	f.expectDropped(conn)
	f.connectTo("b")
}

func TestNoServersClosesTheConnection(t *testing.T) {
	f := startBalancer(t)
	conn, err := net.Dial("tcp", f.addr)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	f.expectDropped(conn)
}

func TestHalfCloseAndLargeTransfer(t *testing.T) {
	f := startBalancer(t, startServer(t, "a"))
	conn := f.connectTo("a")
	sent := make([]byte, 8<<20)
	_, _ = rand.Read(sent)
	if _, err := conn.Write(append([]byte("echo\n"), sent...)); err != nil {
		t.Fatal(err)
	}
	if err := conn.(*net.TCPConn).CloseWrite(); err != nil {
		t.Fatal(err)
	}
	if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("got %d of %d bytes back, %v", len(got), len(sent), err)
	}
}

func TestDialerReplacesTCP(t *testing.T) {
	a, detour := startServer(t, "a"), startServer(t, "detour")
	f := startBalancer(t, a)
	f.SetDialer(func(ctx context.Context, _ Server) (net.Conn, error) { return dialTCP(ctx, detour.Server) })
	f.connectTo("detour")
	f.SetDialer(nil)
	f.connectTo("a")
}
