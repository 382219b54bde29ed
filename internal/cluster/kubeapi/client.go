package kubeapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// fieldManager owns the fields that machined writes.
	fieldManager = "keelson"
	// requestTimeout bounds every call but a watch.
	requestTimeout = 30 * time.Second
	maxErrorSize   = 64 << 10
)

// Client calls one apiserver. It follows a kubeconfig and certificates that are
// renewed in place, and may be used concurrently.
type Client struct {
	kubeconfig string

	mu        sync.Mutex
	access    access
	transport *http.Transport
}

// New reads the kubeconfig, and connects to nothing yet.
func New(kubeconfigPath string) (*Client, error) {
	c := &Client{kubeconfig: kubeconfigPath}
	if _, _, err := c.current(); err != nil {
		return nil, err
	}
	return c, nil
}

// Close drops the connections that no call uses.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.transport.CloseIdleConnections()
}

// current reads the files for every call. Calls are rare, and the apiserver
// refuses those on a connection whose certificate has since expired.
func (c *Client) current() (server string, transport *http.Transport, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now, err := readAccess(c.kubeconfig)
	if err != nil {
		return "", nil, err
	}
	if c.transport == nil || now != c.access {
		next, err := now.transport()
		if err != nil {
			return "", nil, fmt.Errorf("%s: %w", c.kubeconfig, err)
		}
		if c.transport != nil {
			c.transport.CloseIdleConnections()
		}
		c.access, c.transport = now, next
	}
	return strings.TrimSuffix(c.access.server, "/"), c.transport, nil
}

// Error is the apiserver's refusal of a call.
type Error struct {
	// Code is the HTTP status.
	Code    int
	Message string
}

func (e *Error) Error() string { return e.Message }

// Code returns the HTTP status behind err, or zero if the apiserver did not refuse.
func Code(err error) int {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal.Code
	}
	return 0
}

// IsNotFound reports whether err says that there is no such object.
func IsNotFound(err error) bool { return Code(err) == http.StatusNotFound }

// open returns the body of a successful answer.
func (c *Client) open(ctx context.Context, method, path, contentType string, body []byte) (io.ReadCloser, error) {
	server, transport, err := c.current()
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, method, server+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "application/json")
	req.Header.Set("User-Agent", fieldManager)
	if contentType != "" {
		req.Header.Set("Content-Type", contentType)
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return nil, fmt.Errorf("the apiserver does not answer: %w", err)
	}
	if resp.StatusCode/100 == 2 {
		return resp.Body, nil
	}
	defer func() { _ = resp.Body.Close() }()
	var status metav1.Status
	if json.NewDecoder(io.LimitReader(resp.Body, maxErrorSize)).Decode(&status) != nil || status.Message == "" {
		status.Message = "the apiserver answered " + resp.Status
	}
	return nil, &Error{Code: resp.StatusCode, Message: status.Message}
}

// call decodes the answer into result, unless that is nil. The balancer resets the connections to a
// server that it leaves, so that clients go to another. A call that is safe to repeat does just that.
func (c *Client) call(ctx context.Context, method, path, contentType string, body []byte, result any) error {
	const mostMoves = 2
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	for moves := 0; ; moves++ {
		err := c.callOnce(ctx, method, path, contentType, body, result)
		reset := errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
		if !reset || method == http.MethodPost || moves == mostMoves {
			return err
		}
	}
}

func (c *Client) callOnce(ctx context.Context, method, path, contentType string, body []byte, result any) error {
	answer, err := c.open(ctx, method, path, contentType, body)
	if err != nil {
		return err
	}
	defer func() { _ = answer.Close() }()
	if result == nil {
		_, err = io.Copy(io.Discard, answer)
		return err
	}
	return json.NewDecoder(answer).Decode(result)
}

// Get decodes the object at path into result, as json.Unmarshal would.
func (c *Client) Get(ctx context.Context, path string, result any) error {
	return c.call(ctx, http.MethodGet, path, "", nil, result)
}

// Create posts object, as JSON, to a collection or a subresource.
func (c *Client) Create(ctx context.Context, path string, object any) error {
	body, err := json.Marshal(object)
	if err != nil {
		return err
	}
	return c.call(ctx, http.MethodPost, path, "application/json", body, nil)
}

// Delete removes the object at path. One that is not there is no error.
func (c *Client) Delete(ctx context.Context, path string) error {
	if err := c.call(ctx, http.MethodDelete, path, "", nil, nil); !IsNotFound(err) {
		return err
	}
	return nil
}

// DeleteUID is Delete for one incarnation of an object. If another has taken its
// name, it stays, and the error has the Code 409.
func (c *Client) DeleteUID(ctx context.Context, path string, uid types.UID) error {
	body, err := json.Marshal(metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &uid}})
	if err != nil {
		return err
	}
	if err := c.call(ctx, http.MethodDelete, path, "application/json", body, nil); !IsNotFound(err) {
		return err
	}
	return nil
}

// Op is one step of a JSON patch (RFC 6902).
type Op struct {
	Op   string `json:"op"`
	Path string `json:"path"`
	// Value is encoded as JSON. A "test" for nil passes if the field is absent.
	Value any `json:"value"`
}

// Escape makes a map key, such as a label's, fit for Op.Path.
func Escape(key string) string { return strings.NewReplacer("~", "~0", "/", "~1").Replace(key) }

// Patch applies all the steps or none. A failed "test" has the Code 422.
func (c *Client) Patch(ctx context.Context, path string, ops ...Op) error {
	body, err := json.Marshal(ops)
	if err != nil {
		return err
	}
	return c.call(ctx, http.MethodPatch, path, "application/json-patch+json", body, nil)
}

// Apply makes the object at path match a YAML or JSON manifest, by server-side
// apply. It takes over the fields that the manifest names, and leaves the others.
func (c *Client) Apply(ctx context.Context, path string, manifest []byte) error {
	return c.call(ctx, http.MethodPatch, path+"?force=true&fieldManager="+fieldManager, "application/apply-patch+yaml", manifest, nil)
}
