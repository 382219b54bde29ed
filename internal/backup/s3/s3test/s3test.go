// Package s3test serves one bucket from memory, on loopback. It checks no signature.
package s3test

import (
	"encoding/pem"
	"encoding/xml"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// What the server takes.
const (
	Bucket    = "backups"
	AccessKey = "ours"
)

const page = 1000

// Server is a store with a private CA.
type Server struct {
	Place config.S3

	mu      sync.Mutex
	objects map[string][]byte
	// failures is how many more requests get a 503.
	failures int
}

// Start runs a server until the test ends.
func Start(t *testing.T) *Server {
	s := &Server{objects: map[string][]byte{}}
	server := httptest.NewTLSServer(s)
	t.Cleanup(server.Close)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	s.Place = config.S3{Endpoint: server.URL, Region: "here", Bucket: Bucket, CA: string(ca)}
	return s
}

// Set stores an object.
func (s *Server) Set(key string, data []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.objects[key] = data
}

// Fail has the next requests fail.
func (s *Server) Fail(requests int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failures = requests
}

// ServeHTTP implements http.Handler. What cannot be written shows in the client.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	defer s.mu.Unlock()
	refuse := func(status int, code string) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, "<Error><Code>"+code+"</Code><Message>"+code+"</Message></Error>")
	}
	w.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
	switch bucket, key, _ := strings.Cut(r.URL.Path[1:], "/"); {
	case s.failures > 0:
		s.failures--
		refuse(http.StatusServiceUnavailable, "SlowDown")
	case !strings.Contains(r.Header.Get("Authorization"), "Credential="+AccessKey+"/"):
		refuse(http.StatusForbidden, "InvalidAccessKeyId")
	case bucket != Bucket:
		refuse(http.StatusNotFound, "NoSuchBucket")
	case r.URL.Query().Has("location"):
		_, _ = io.WriteString(w, "<LocationConstraint>here</LocationConstraint>")
	case key == "":
		_ = xml.NewEncoder(w).Encode(s.list(r.FormValue("prefix"), r.FormValue("continuation-token")))
	case r.Method == http.MethodPut:
		s.objects[key] = body
	case r.Method == http.MethodDelete:
		delete(s.objects, key)
		w.WriteHeader(http.StatusNoContent)
	case s.objects[key] == nil:
		refuse(http.StatusNotFound, "NoSuchKey")
	default:
		_, _ = w.Write(s.objects[key])
	}
}

type object struct {
	Key  string
	Size int
}

type listing struct {
	XMLName               xml.Name `xml:"ListBucketResult"`
	Contents              []object
	IsTruncated           bool
	NextContinuationToken string
}

func (s *Server) list(prefix, after string) (l listing) {
	for _, key := range slices.Sorted(maps.Keys(s.objects)) {
		switch {
		case !strings.HasPrefix(key, prefix), key <= after:
		case len(l.Contents) == page:
			l.IsTruncated, l.NextContinuationToken = true, l.Contents[page-1].Key
		default:
			l.Contents = append(l.Contents, object{key, len(s.objects[key])})
		}
	}
	return l
}
