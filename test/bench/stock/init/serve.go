package main

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
)

// machinePort is where osctl looks for a TLS server, to tell that a machine has booted.
const machinePort = ":9345"

// serve answers the benchmark. Only the cluster's own, isolated network leads here.
func serve() error {
	outside, errOutside := net.Listen("tcp", machinePort)
	inside, errInside := net.Listen("tcp", unitsAddress)
	if err := errors.Join(errOutside, errInside); err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /kubeadm", func(w http.ResponseWriter, r *http.Request) {
		if out, err := exec.CommandContext(r.Context(), "kubeadm", r.URL.Query()["arg"]...).CombinedOutput(); err != nil {
			http.Error(w, fmt.Sprintf("%v\n%s", err, out), http.StatusInternalServerError)
		}
	})
	for _, daemon := range []string{"etcd", "kube-apiserver"} {
		mux.HandleFunc("POST /"+daemon, func(w http.ResponseWriter, r *http.Request) {
			if err := command(daemon, r.URL.Query()["arg"]...).Start(); err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
			}
		})
	}
	server := &httptest.Server{Listener: outside, EnableHTTP2: true, Config: &http.Server{Handler: mux}}
	server.StartTLS()
	return http.Serve(inside, new(kubelet))
}
