// This program is a pod network's agent. It asks the apiserver for its node's
// range, and puts the plugin from its image, and a config for it, on the host.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
)

const conflist = `{"cniVersion": "1.0.0", "name": "chart", "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": %q, "routes": [{"dst": "0.0.0.0/0"}]}}]}`

func main() {
	const account = "/var/run/secrets/kubernetes.io/serviceaccount/"
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(account + "ca.crt")))
	server := net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
	request := must(http.NewRequest(http.MethodGet, "https://"+server+"/api/v1/nodes/"+os.Getenv("NODE"), nil))
	request.Header.Set("Authorization", "Bearer "+string(must(os.ReadFile(account+"token"))))
	response := must((&http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}).RoundTrip(request))
	var node struct{ Spec struct{ PodCIDR string } }
	if err := json.NewDecoder(response.Body).Decode(&node); err != nil || node.Spec.PodCIDR == "" {
		log.Fatalf("no pod range from %s: %s, %v", server, response.Status, err)
	}
	place("/host/bin/ptp", must(os.ReadFile("/ptp")))
	place("/host/net.d/10-chart.conflist", fmt.Appendf(nil, conflist, node.Spec.PodCIDR))
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	<-stop
}

func place(path string, data []byte) {
	must(0, os.WriteFile(path+".new", data, 0o755))
	must(0, os.Rename(path+".new", path))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
