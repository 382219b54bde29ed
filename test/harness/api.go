package harness

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"sigs.k8s.io/yaml"
)

const requestTimeout = 30 * time.Second

// API is a plain HTTPS client of Kubernetes, with the admin's certificate. It never retries.
type API struct {
	url    string
	client *http.Client
	// token, if set, is sent as a bearer's.
	token string
}

// StatusError is an answer other than success.
type StatusError struct {
	Code int
	Body string
}

func (e *StatusError) Error() string { return fmt.Sprintf("HTTP %d: %s", e.Code, e.Body) }

type kubeconfig struct {
	Clusters []struct {
		Cluster struct {
			Server     string `json:"server"`
			ServerName string `json:"tls-server-name"`
			CA         []byte `json:"certificate-authority-data"`
		} `json:"cluster"`
	} `json:"clusters"`
	Users []struct {
		User struct {
			Certificate []byte `json:"client-certificate-data"`
			Key         []byte `json:"client-key-data"`
		} `json:"user"`
	} `json:"users"`
}

// API returns a client that goes where the kubeconfig says.
func (c *Cluster) API() *API {
	c.t.Helper()
	url, settings := c.readKubeconfig()
	return c.newAPI(url, &http.Transport{TLSClientConfig: settings})
}

// APIAt is API for the one apiserver on a node, whether or not that is ready.
func (c *Cluster) APIAt(node string) *API {
	c.t.Helper()
	_, settings := c.readKubeconfig()
	return c.newAPI("https://"+net.JoinHostPort(c.Machine(node).Address, "6443"), &http.Transport{TLSClientConfig: settings, DialContext: c.dialTCP})
}

func (c *Cluster) dialTCP(ctx context.Context, _, address string) (net.Conn, error) {
	return c.Dial(ctx, address)
}

// Anonymous returns a client with no certificate, for an HTTPS server at "ip:port"
// in the cluster's network. The server must hold a certificate for that IP from
// the cluster's CA.
func (c *Cluster) Anonymous(address string) *API {
	c.t.Helper()
	_, settings := c.readKubeconfig()
	return c.newAPI("https://"+address, &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: settings.RootCAs},
		DialContext:     c.dialTCP,
	})
}

func (c *Cluster) newAPI(url string, transport *http.Transport) *API {
	// A kept connection may lead to a server that the test has since cut off.
	transport.DisableKeepAlives = true
	return &API{url: url, client: &http.Client{Transport: transport}}
}

func (c *Cluster) readKubeconfig() (url string, settings *tls.Config) {
	c.t.Helper()
	data, err := os.ReadFile(c.Kubeconfig())
	c.Must(err)
	var file kubeconfig
	c.Must(yaml.Unmarshal(data, &file))
	if len(file.Clusters) != 1 || len(file.Users) != 1 {
		c.t.Fatalf("the kubeconfig has %d clusters and %d users; want one of each", len(file.Clusters), len(file.Users))
	}
	cluster, user := file.Clusters[0].Cluster, file.Users[0].User
	pair, err := tls.X509KeyPair(user.Certificate, user.Key)
	c.Must(err)
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(cluster.CA) {
		c.t.Fatalf("the kubeconfig holds no CA")
	}
	return cluster.Server, &tls.Config{RootCAs: roots, ServerName: cluster.ServerName, Certificates: []tls.Certificate{pair}}
}

// Get decodes the JSON at path into out, unless out is nil.
func (a *API) Get(ctx context.Context, path string, out any) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	body, err := a.open(ctx, http.MethodGet, path, nil)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	if out == nil {
		return nil
	}
	return json.NewDecoder(body).Decode(out)
}

// Create posts an object to the collection at path.
func (a *API) Create(ctx context.Context, path string, object any) error {
	return a.send(ctx, http.MethodPost, path, object)
}

// Update replaces the object at path.
func (a *API) Update(ctx context.Context, path string, object any) error {
	return a.send(ctx, http.MethodPut, path, object)
}

// Stream returns the answer as it comes, for a watch.
func (a *API) Stream(ctx context.Context, path string) (io.ReadCloser, error) {
	return a.open(ctx, http.MethodGet, path, nil)
}

func (a *API) send(ctx context.Context, method, path string, object any) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	data, err := json.Marshal(object)
	if err != nil {
		return err
	}
	body, err := a.open(ctx, method, path, bytes.NewReader(data))
	if err != nil {
		return err
	}
	return body.Close()
}

func (a *API) open(ctx context.Context, method, path string, content io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, a.url+path, content)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if a.token != "" {
		request.Header.Set("Authorization", "Bearer "+a.token)
	}
	response, err := a.client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode/100 == 2 {
		return response.Body, nil
	}
	defer func() { _ = response.Body.Close() }()
	text, _ := io.ReadAll(io.LimitReader(response.Body, 2048)) // The code says enough without it.
	return nil, fmt.Errorf("%s %s: %w", method, path, &StatusError{Code: response.StatusCode, Body: string(text)})
}
