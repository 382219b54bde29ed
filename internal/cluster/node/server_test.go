package node

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// apiServer holds at most one Node, n1, and its pods.
type apiServer struct {
	kubeconfig string

	mu      sync.Mutex
	node    *corev1.Node
	pods    []corev1.Pod
	events  [][]byte
	changed chan struct{}
	// evict decides an eviction's status. On success the pod goes, unless it has finalizers.
	evict func(corev1.Pod) int
}

func newAPIServer(t *testing.T, n *corev1.Node) *apiServer {
	s := &apiServer{kubeconfig: filepath.Join(t.TempDir(), "kubeconfig"), node: n, changed: make(chan struct{})}
	mux := http.NewServeMux()
	for pattern, handle := range map[string]func(*http.Request, []byte) (int, any){
		"GET /api/v1/nodes/n1":                                 s.getNode,
		"PATCH /api/v1/nodes/n1":                               s.patchNode,
		"DELETE /api/v1/nodes/n1":                              s.deleteNode,
		"POST /api/v1/nodes":                                   s.createNode,
		"GET /api/v1/pods":                                     func(*http.Request, []byte) (int, any) { return 200, corev1.PodList{Items: s.pods} },
		"POST /api/v1/namespaces/default/pods/{name}/eviction": s.evictPod,
		"GET /api/v1/namespaces/default/pods":                  func(*http.Request, []byte) (int, any) { return 200, corev1.PodList{Items: s.pods} },
		"GET /apis/policy/v1/poddisruptionbudgets": func(*http.Request, []byte) (int, any) {
			return 200, json.RawMessage(`{"items": [{"metadata": {"namespace": "default", "name": "keep-db"}, "spec": {"selector": {}}}]}`)
		},
		"GET /apis/policy/v1/namespaces/default/poddisruptionbudgets": func(*http.Request, []byte) (int, any) {
			return 200, json.RawMessage(`{"items": [
				{"metadata": {"name": "other"}, "spec": {"selector": {"matchLabels": {"app": "other"}}}},
				{"metadata": {"name": "keep-db"}, "spec": {"selector": {"matchLabels": {"app": "db"}}}}]}`)
		},
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			s.mu.Lock()
			defer s.mu.Unlock()
			code, answer := handle(r, body)
			w.WriteHeader(code)
			_ = json.NewEncoder(w).Encode(answer)
		})
	}
	mux.HandleFunc("GET /api/v1/nodes", s.listOrWatch)
	server := httptest.NewTLSServer(mux)
	t.Cleanup(server.Close)
	pair := must(json.Marshal(slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey))}))))
	must(0, os.WriteFile(s.kubeconfig, fmt.Appendf(nil, `{"clusters": [{"cluster": {"server": %q, "certificate-authority-data": %[2]s}}],
 "users": [{"user": {"client-certificate-data": %[2]s, "client-key-data": %[2]s}}]}`, server.URL, pair), 0o600))
	return s
}

// get returns a copy of the Node, or nil.
func (s *apiServer) get() *corev1.Node {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.node.DeepCopy()
}

func (s *apiServer) change(edit func(*corev1.Node)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit(s.node)
	s.announce("MODIFIED")
}

func (s *apiServer) announce(kind string) {
	s.node.ResourceVersion = strconv.Itoa(len(s.events) + 1)
	s.events = append(s.events, fmt.Appendf(nil, `{"type": %q, "object": %s}`, kind, must(json.Marshal(s.node))))
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *apiServer) getNode(*http.Request, []byte) (int, any) {
	if s.node == nil {
		return http.StatusNotFound, nil
	}
	return http.StatusOK, s.node
}

func (s *apiServer) createNode(_ *http.Request, body []byte) (int, any) {
	if s.node != nil {
		return http.StatusConflict, nil
	}
	must(0, json.Unmarshal(body, &s.node))
	s.node.UID = "uid"
	s.announce("ADDED")
	return http.StatusCreated, nil
}

func (s *apiServer) patchNode(_ *http.Request, body []byte) (int, any) {
	if s.node == nil {
		return http.StatusNotFound, nil
	}
	var err error
	if s.node, err = applyJSON(s.node, body); err != nil {
		return http.StatusUnprocessableEntity, nil
	}
	s.announce("MODIFIED")
	return http.StatusOK, nil
}

func (s *apiServer) deleteNode(*http.Request, []byte) (int, any) {
	if s.node == nil {
		return http.StatusNotFound, nil
	}
	s.announce("DELETED")
	s.node = nil
	return http.StatusOK, nil
}

func (s *apiServer) evictPod(r *http.Request, _ []byte) (int, any) {
	i := slices.IndexFunc(s.pods, func(pod corev1.Pod) bool { return pod.Name == r.PathValue("name") })
	code := s.evict(s.pods[i])
	if code == http.StatusCreated && r.URL.Query().Get("dryRun") != metav1.DryRunAll {
		if s.pods[i].DeletionTimestamp = new(metav1.Now()); len(s.pods[i].Finalizers) == 0 {
			s.pods = slices.Delete(s.pods, i, i+1)
		}
	}
	return code, nil
}

func (s *apiServer) listOrWatch(w http.ResponseWriter, r *http.Request) {
	if !r.URL.Query().Has("watch") {
		s.mu.Lock()
		defer s.mu.Unlock()
		list := corev1.NodeList{ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(len(s.events))}}
		if s.node != nil {
			list.Items = append(list.Items, *s.node)
		}
		_ = json.NewEncoder(w).Encode(list)
		return
	}
	for sent := must(strconv.Atoi(r.URL.Query().Get("resourceVersion"))); ; {
		s.mu.Lock()
		events, changed := s.events[sent:], s.changed
		s.mu.Unlock()
		sent += len(events)
		_, _ = w.Write(slices.Concat(events...))
		_ = http.NewResponseController(w).Flush()
		select {
		case <-changed:
		case <-r.Context().Done():
			return
		}
	}
}
