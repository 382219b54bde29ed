package kubelet

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"log/slog"
	"os"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

// afresh is a stamp that restarts the kubelet after a restore, which may have lost
// its Node, and in each phase of a rotation: a new kubelet reads the CAs anew, and
// gets new tokens for its pods.
func afresh(r graph.Reader, f facts) string {
	if cluster, _ := resources.Cluster.Get(r); cluster.Epoch > 1 || f.bootstrap.Rotations > 0 {
		return fmt.Sprintf("epoch %d, rotation %d ", cluster.Epoch, f.bootstrap.Rotations)
	}
	return ""
}

// followRotation has the next kubelet bootstrap again, if its certificate is from a CA that no longer signs.
func (c clientCert) followRotation(r graph.Reader, next resources.Spec, bootstrap resources.CredentialFiles) error {
	if status, _ := resources.Service.GetID(r, resources.Kubelet); status.PID != 0 && status.Spec.Stamp == next.Stamp {
		return nil
	}
	if !fromAnotherCA(c.pair, bootstrap.CA) {
		return nil
	}
	slog.Info("discarding the kubelet's certificate", "reason", "its CA is being replaced")
	return os.Remove(c.pair)
}

// fromAnotherCA is false if either file cannot be read.
func fromAnotherCA(pairFile, caFile string) bool {
	pair, err := tls.LoadX509KeyPair(pairFile, pairFile)
	bundle, _ := os.ReadFile(caFile)
	first, _ := pem.Decode(bundle)
	if err != nil || first == nil {
		return false
	}
	ca, err := x509.ParseCertificate(first.Bytes)
	return err == nil && pair.Leaf.CheckSignatureFrom(ca) != nil
}
