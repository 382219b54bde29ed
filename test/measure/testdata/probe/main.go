// Command probe calls Kubernetes through its node's balancer, over one HTTP/2
// connection as the kubelet does, and prints a line of JSON for each success.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"log"
	"net/http"
	"os"
	"time"
)

const (
	account  = "/var/run/secrets/kubernetes.io/serviceaccount/"
	balancer = "https://127.0.0.1:6444"
	// timeout is the kubelet's. A shorter one would hide a balancer that keeps a dead connection.
	timeout = 10 * time.Second
	pause   = 50 * time.Millisecond
)

type success struct {
	Time   time.Time `json:"time"`
	Server string    `json:"server"`
}

func main() {
	ca, errCA := os.ReadFile(account + "ca.crt")
	token, errToken := os.ReadFile(account + "token")
	if err := errors.Join(errCA, errToken); err != nil {
		log.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	client := &http.Client{Timeout: timeout, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}}

	for ; ; time.Sleep(pause) {
		var discovery struct {
			Servers []struct {
				Address string `json:"serverAddress"`
			} `json:"serverAddressByClientCIDRs"`
		}
		// The first call reads from etcd, and the second says which server answers.
		if get(client, string(token), "/api/v1/namespaces/default", new(struct{})) != nil ||
			get(client, string(token), "/api", &discovery) != nil || len(discovery.Servers) == 0 {
			continue
		}
		if err := json.NewEncoder(os.Stdout).Encode(success{Time: time.Now(), Server: discovery.Servers[0].Address}); err != nil {
			log.Fatal(err)
		}
	}
}

func get(client *http.Client, token, path string, out any) error {
	request, err := http.NewRequest(http.MethodGet, balancer+path, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return json.NewDecoder(response.Body).Decode(out)
}
