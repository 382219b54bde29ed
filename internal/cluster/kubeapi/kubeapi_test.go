package kubeapi

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/internal/cluster/kubeapi/kubeapitest"
)

func connect(t *testing.T, handler http.HandlerFunc) *Client {
	t.Helper()
	c, err := New(kubeapitest.Serve(t, handler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func TestRenewedCertificateIsUsedAtOnce(t *testing.T) {
	c := connect(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, "%q", r.TLS.PeerCertificates[0].Subject.CommonName)
	})
	for _, want := range []string{"old", "new"} {
		kubeapitest.Issue(t, c.kubeconfig, want)
		var got string
		if err := c.Get(t.Context(), "/", &got); err != nil || got != want {
			t.Errorf("called as %q, %v; want %q", got, err, want)
		}
	}
}

// resetting fails so many reads as a connection does that the balancer has reset.
type resetting struct {
	net.Conn
	left *atomic.Int32
}

func (r resetting) Read(p []byte) (int, error) {
	if r.left.Add(-1) >= 0 {
		return 0, &net.OpError{Op: "read", Err: os.NewSyscallError("read", syscall.ECONNRESET)}
	}
	return r.Conn.Read(p)
}

func TestACallFollowsTheBalancer(t *testing.T) {
	for _, test := range []struct {
		method string
		resets int32
		passes bool
	}{{http.MethodGet, 2, true}, {http.MethodDelete, 1, true}, {http.MethodPatch, 1, true}, {http.MethodPost, 1, false}, {http.MethodGet, 3, false}} {
		c := connect(t, func(http.ResponseWriter, *http.Request) {})
		_, transport, err := c.current()
		if err != nil {
			t.Fatal(err)
		}
		var left atomic.Int32
		left.Store(test.resets)
		transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			return resetting{conn, &left}, err
		}
		if err := c.call(t.Context(), test.method, "/", "", nil, nil); (err == nil) != test.passes {
			t.Errorf("%+v: %v", test, err)
		}
	}
}

func TestRefusalsKeepTheServersWords(t *testing.T) {
	c := connect(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPatch {
			http.NotFound(w, r)
			return
		}
		body, _ := io.ReadAll(r.Body)
		w.WriteHeader(http.StatusUnprocessableEntity)
		_, _ = fmt.Fprintf(w, `{"message":%q}`, body)
	})
	err := c.Patch(t.Context(), NodePath("w1"), Op{Op: "test", Path: "/metadata/labels/" + Escape("a/b~")})
	if Code(err) != http.StatusUnprocessableEntity || err.Error() != `[{"op":"test","path":"/metadata/labels/a~1b~0","value":null}]` {
		t.Errorf("got %d, %v", Code(err), err)
	}
	if err := c.Get(t.Context(), NodePath("w1"), nil); !IsNotFound(err) {
		t.Errorf("getting what is not there: %v", err)
	}
	if err := c.Delete(t.Context(), NodePath("w1")); err != nil {
		t.Errorf("deleting what is not there: %v", err)
	}
}

func TestMirrorResumesAndListsAgain(t *testing.T) {
	type exchange struct {
		query string
		reply chan string
	}
	calls := make(chan exchange)
	c := connect(t, func(w http.ResponseWriter, r *http.Request) {
		call := exchange{r.URL.RawQuery, make(chan string)}
		select {
		case calls <- call:
			_, _ = io.WriteString(w, <-call.reply)
		case <-r.Context().Done():
		}
	})
	woken := make(chan struct{}, 16)
	m := Watch(t.Context(), c, Nodes("a=b"), func(n *corev1.Node) string { return n.Spec.PodCIDR }, func() { woken <- struct{}{} })
	node := func(name, version, cidr string) string {
		return fmt.Sprintf(`{"metadata":{"name":%q,"resourceVersion":%q},"spec":{"podCIDR":%q}}`, name, version, cidr)
	}
	event := func(kind, object string) string { return fmt.Sprintf(`{"type":%q,"object":%s}`, kind, object) }

	// Each step checks what the earlier ones left, once the next call shows that they are done.
	for _, step := range []struct {
		items        map[string]string
		wakes        int
		query, reply string
	}{
		{nil, 0, "fieldSelector=a%3Db&limit=", `{"metadata":{"continue":"more"},"items":[` + node("w1", "1", "x") + `]}`},
		{nil, 0, "continue=more", `{"metadata":{"resourceVersion":"5"},"items":[` + node("w2", "2", "y") + `]}`},
		{map[string]string{"w1": "x", "w2": "y"}, 1, "resourceVersion=5&watch", event("MODIFIED", node("w1", "6", "x")) + event("BOOKMARK", node("", "7", ""))},
		{map[string]string{"w1": "x", "w2": "y"}, 1, "resourceVersion=7&watch", event("DELETED", node("w2", "8", "y")) + `{"type":"ADD`},
		{map[string]string{"w1": "x"}, 2, "resourceVersion=8&watch", event("ERROR", `{"code":410}`)},
		{map[string]string{"w1": "x"}, 2, "limit=", `{"metadata":{"resourceVersion":"20"},"items":[` + node("w3", "9", "z") + `]}`},
		{map[string]string{"w3": "z"}, 3, "resourceVersion=20&watch", ""},
	} {
		select {
		case call := <-calls:
			items, err := m.Items()
			if !strings.Contains(call.query, step.query) || !maps.Equal(items, step.items) || (err != nil) != (step.items == nil) || len(woken) != step.wakes {
				t.Errorf("asked %q with %v, %v after %d wakes; want %+v", call.query, items, err, len(woken), step)
			}
			call.reply <- step.reply
		case <-time.After(time.Minute):
			t.Fatalf("never asked %q", step.query)
		}
	}
}
