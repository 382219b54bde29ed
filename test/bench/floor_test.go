package bench

import (
	"net/http"
	"testing"
	"time"
)

// floorKeys gives the floor the fast keys that Keelson has.
const floorKeys = `
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
encryptionAlgorithm: ECDSA-P256
kubernetesVersion: `

// timeFloor starts a bare etcd, then a bare apiserver, and returns the seconds until that is ready.
func timeFloor(t *testing.T, root stockRoot) float64 {
	const pki = "/etc/kubernetes/pki/"
	k := root.bootMachines(t, 1)
	k.runWith("cp1", []byte(floorKeys+root.versions.Kubernetes), "init", "phase", "certs", "all")
	ready := func(server string) {
		k.await(server, func() error {
			_, err := k.request(http.MethodGet, server+"/readyz", "")
			return err
		})
	}

	start := time.Now()
	k.run("cp1", "etcd", "--data-dir=/var/lib/etcd", "--listen-metrics-urls=http://"+k.first+":2381")
	ready("http://" + k.first + ":2381")
	k.run("cp1", "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--authorization-mode=Node,RBAC", "--service-cluster-ip-range=10.96.0.0/16",
		"--tls-cert-file="+pki+"apiserver.crt", "--tls-private-key-file="+pki+"apiserver.key",
		"--service-account-issuer=floor", "--service-account-key-file="+pki+"sa.pub", "--service-account-signing-key-file="+pki+"sa.key")
	ready("https://" + k.values.Endpoint)
	return time.Since(start).Seconds()
}
