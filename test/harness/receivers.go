package harness

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// The addresses at which the nodes of a cluster in namespaces find the test's servers.
const (
	LogSinkAddress  = gateway + ":5140"
	registryAddress = gateway + ":5000"
)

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

// ServeDemoImage runs a registry that the nodes reach, and returns the demo image's name there and the registry's CA.
func (c *Cluster) ServeDemoImage() (image, ca string) {
	c.t.Helper()
	ca, key := SelfSigned(c.t, gateway)
	pair, err := tls.X509KeyPair([]byte(ca), []byte(key))
	c.Must(err)
	quiet := log.New(io.Discard, "", 0)
	server := &http.Server{Handler: registry.New(registry.Logger(quiet)), ErrorLog: quiet, ReadHeaderTimeout: time.Minute}
	listener := tls.NewListener(c.listenOnGateway(registryAddress), &tls.Config{Certificates: []tls.Certificate{pair}})
	go func() { _ = server.Serve(listener) }() // It ends with the test.
	c.t.Cleanup(func() { _ = server.Close() })

	demo, err := tarball.ImageFromPath(Artifact(c.t, "demo-image.tar"), nil)
	c.Must(err)
	tag, err := name.NewTag(registryAddress + "/tools:v1")
	c.Must(err)
	c.Must(remote.Write(tag, demo, remote.WithTransport(inProcess{server.Handler})))
	return tag.String(), ca
}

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
