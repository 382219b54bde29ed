package harness

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
)

// LogSinkAddress is where the nodes of a cluster in namespaces find a LogSink.
const LogSinkAddress = gateway + ":5140"

// LogSink is a TCP server that keeps what it is sent.
type LogSink struct {
	received lockedBuffer
	// open has an element for each connection.
	open chan struct{}
}

// StartLogSink listens at LogSinkAddress until the test ends.
func (c *Cluster) StartLogSink() *LogSink {
	c.t.Helper()
	listener, sink := c.listenOnGateway(LogSinkAddress), &LogSink{open: make(chan struct{}, 100)}
	c.t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			sink.open <- struct{}{}
			go func() {
				defer context.AfterFunc(c.t.Context(), func() { _ = conn.Close() })()
				_, _ = io.Copy(&sink.received, conn) // However it ends, the node is gone.
				_ = conn.Close()
				<-sink.open
			}()
		}
	}()
	return sink
}

// Received returns all that has come so far.
func (s *LogSink) Received() string { return s.received.String() }

// Connections counts those that are open.
func (s *LogSink) Connections() int { return len(s.open) }

// inProcess answers requests with no network between.
type inProcess struct{ http.Handler }

func (p inProcess) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Body == nil {
		request.Body = http.NoBody
	}
	recorder := httptest.NewRecorder()
	p.ServeHTTP(recorder, request)
	response := recorder.Result()
	response.Request = request
	return response, nil
}

// OsctlWithInput runs osctl with pipes, and returns what came out of each, and its exit code.
func (c *Cluster) OsctlWithInput(input string, args ...string) (stdout, stderr string, code int) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), c.Patience)
	defer cancel()
	var out, errs strings.Builder
	cmd := c.command(ctx, "osctl", args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &out, &errs
	if err := cmd.Run(); cmd.ProcessState == nil || ctx.Err() != nil {
		c.t.Fatalf("osctl %s: %v\n%s", strings.Join(args, " "), err, &errs)
	}
	return out.String(), errs.String(), cmd.ProcessState.ExitCode()
}
