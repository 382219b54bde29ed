// Command webhook is a validating admission webhook that denies any object
// named "denied". It takes its certificate and key, in PEM, from the environment.
package main

import (
	"crypto/tls"
	"encoding/json"
	"log"
	"net/http"
	"os"
)

type review struct {
	APIVersion string    `json:"apiVersion"`
	Kind       string    `json:"kind"`
	Request    *request  `json:"request,omitempty"`
	Response   *response `json:"response,omitempty"`
}

type request struct {
	UID  string `json:"uid"`
	Name string `json:"name"`
}

type response struct {
	UID     string `json:"uid"`
	Allowed bool   `json:"allowed"`
	Status  status `json:"status,omitzero"`
}

type status struct {
	Message string `json:"message"`
}

func main() {
	pair, err := tls.X509KeyPair([]byte(os.Getenv("CERTIFICATE")), []byte(os.Getenv("KEY")))
	if err != nil {
		log.Fatal(err)
	}
	server := http.Server{Addr: ":8443", Handler: http.HandlerFunc(admit), TLSConfig: &tls.Config{Certificates: []tls.Certificate{pair}}}
	log.Fatal(server.ListenAndServeTLS("", ""))
}

func admit(w http.ResponseWriter, r *http.Request) {
	var body review
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil || body.Request == nil {
		http.Error(w, "want an AdmissionReview", http.StatusBadRequest)
		return
	}
	body.Response = &response{UID: body.Request.UID, Allowed: body.Request.Name != "denied"}
	if !body.Response.Allowed {
		body.Response.Status.Message = "the webhook dislikes this name"
	}
	body.Request = nil
	w.Header().Set("Content-Type", "application/json")
	if err := json.NewEncoder(w).Encode(body); err != nil {
		log.Print(err)
	}
}
