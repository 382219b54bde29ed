package kubeapi

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"sigs.k8s.io/yaml"
)

// kubeconfig is the part of the format that a node's own files use: one cluster
// and one user, who has a certificate.
type kubeconfig struct {
	Clusters []struct {
		Cluster struct {
			Server     string `json:"server"`
			ServerName string `json:"tls-server-name"`
			CAFile     string `json:"certificate-authority"`
			CA         []byte `json:"certificate-authority-data"`
		} `json:"cluster"`
	} `json:"clusters"`
	Users []struct {
		User struct {
			CertFile string `json:"client-certificate"`
			Cert     []byte `json:"client-certificate-data"`
			KeyFile  string `json:"client-key"`
			Key      []byte `json:"client-key-data"`
		} `json:"user"`
	} `json:"users"`
}

// access is a kubeconfig with the files that it names read in.
type access struct {
	server, serverName string
	ca, cert, key      string
}

func readAccess(path string) (access, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return access{}, err
	}
	var file kubeconfig
	if err := yaml.Unmarshal(data, &file); err != nil {
		return access{}, fmt.Errorf("%s: %w", path, err)
	}
	if len(file.Clusters) != 1 || len(file.Users) != 1 {
		return access{}, fmt.Errorf("%s must name one cluster and one user", path)
	}
	content := func(inline []byte, name string) string {
		if len(inline) > 0 || name == "" {
			return string(inline)
		}
		if !filepath.IsAbs(name) {
			name = filepath.Join(filepath.Dir(path), name)
		}
		data, readErr := os.ReadFile(name)
		err = errors.Join(err, readErr)
		return string(data)
	}
	cluster, user := file.Clusters[0].Cluster, file.Users[0].User
	a := access{
		server: cluster.Server, serverName: cluster.ServerName, ca: content(cluster.CA, cluster.CAFile),
		cert: content(user.Cert, user.CertFile), key: content(user.Key, user.KeyFile),
	}
	return a, err
}

func (a access) transport() (*http.Transport, error) {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(a.ca)) {
		return nil, errors.New("the kubeconfig names no CA certificate")
	}
	pair, err := tls.X509KeyPair([]byte(a.cert), []byte(a.key))
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig's client certificate: %w", err)
	}
	return &http.Transport{
		DialContext:         (&net.Dialer{Timeout: 15 * time.Second}).DialContext,
		TLSClientConfig:     &tls.Config{RootCAs: roots, ServerName: a.serverName, Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout: 30 * time.Second,
		IdleConnTimeout:     90 * time.Second,
		DisableCompression:  true,
		ForceAttemptHTTP2:   true,
		// A watch would otherwise never notice that its server is gone.
		HTTP2: &http.HTTP2Config{SendPingTimeout: 30 * time.Second, PingTimeout: 15 * time.Second},
	}, nil
}
