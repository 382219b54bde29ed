package kubelet

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/internal/cluster/containerd"
	"github.com/keelson-os/keelson/internal/cluster/node"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/service"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const configFile = "config.json"

// base is the same on every node. Why each is set:
//
//   - nodeStatusUpdateFrequency: after a reboot the kubelet sees its old Ready and
//     skips its fast start, so a first NotReady would stand for the default ten
//     seconds. An unchanged status is still sent only every five minutes.
//   - makeIPTablesUtilChains: the root has nft, and no iptables.
//   - volumePluginDir: the default is on the read-only root.
//   - staticPodPath: always there, so that the first static pod restarts no kubelet.
//   - podPidsLimit: one pod cannot take the PIDs of all the others.
const base = `{
  "apiVersion": "kubelet.config.k8s.io/v1beta1",
  "kind": "KubeletConfiguration",
  "authentication": {"anonymous": {"enabled": false}, "webhook": {"enabled": true}},
  "authorization": {"mode": "Webhook"},
  "readOnlyPort": 0,
  "rotateCertificates": true,
  "healthzBindAddress": "127.0.0.1",
  "healthzPort": 10248,
  "containerRuntimeEndpoint": "unix://` + containerd.Socket + `",
  "cgroupDriver": "cgroupfs",
  "clusterDomain": "cluster.local",
  "hairpinMode": "hairpin-veth",
  "makeIPTablesUtilChains": false,
  "volumePluginDir": "/var/lib/kubelet/volumeplugins",
  "staticPodPath": "` + staticPodDir + `",
  "nodeStatusUpdateFrequency": "2s",
  "nodeStatusReportFrequency": "5m",
  "serializeImagePulls": false,
  "maxParallelImagePulls": 4,
  "podPidsLimit": 4096,
  "mergeDefaultEvictionSettings": true
}`

// inNamespaces is for a node whose cgroup version, swap and disk are the host's.
// How full that disk is says nothing about the node, and such a node may lack the
// right to lower an OOM score.
const inNamespaces = `{
  "failCgroupV1": false,
  "failSwapOn": false,
  "oomScoreAdj": 0,
  "imageGCHighThresholdPercent": 100,
  "evictionHard": {
    "nodefs.available": "0%", "nodefs.inodesFree": "0%",
    "imagefs.available": "0%", "imagefs.inodesFree": "0%"
  }
}`

// facts is all that the kubelet's spec depends on.
type facts struct {
	settings           document.Settings
	addresses          []netip.Addr
	serving, bootstrap resources.CredentialFiles
	hardware           bool
	memoryMiB          uint64
}

// derived is the part of the configuration that follows from the facts.
type derived struct {
	Authentication struct {
		X509 struct {
			ClientCAFile string `json:"clientCAFile"`
		} `json:"x509"`
	} `json:"authentication"`
	TLSCertFile        string            `json:"tlsCertFile"`
	TLSPrivateKeyFile  string            `json:"tlsPrivateKeyFile"`
	ClusterDNS         []netip.Addr      `json:"clusterDNS"`
	SystemReserved     map[string]string `json:"systemReserved"`
	EvictionHard       map[string]string `json:"evictionHard,omitempty"`
	RegisterWithTaints []corev1.Taint    `json:"registerWithTaints,omitempty"`
}

func spec(f facts) (resources.Spec, error) {
	custom := f.settings.Spec.Kubelet
	configuration, err := configuration(f)
	if err != nil {
		return resources.Spec{}, err
	}
	health, err := healthURL(configuration, custom.Args)
	if err != nil {
		return resources.Spec{}, err
	}
	ips := make([]string, len(f.addresses))
	for i, address := range f.addresses {
		ips[i] = address.String()
	}
	s := resources.Spec{Files: map[string]string{configFile: string(configuration)}, Ready: health, Live: health, Customized: len(custom.Config) > 0}
	return service.Adjust(resources.Kubelet, s, map[string]string{
		"config": resources.ServiceFile(resources.Kubelet, configFile),
		// With --bootstrap-kubeconfig the kubelet could do nothing until the
		// controller-manager has signed, and would then notice only on a poll.
		"kubeconfig":        f.bootstrap.Kubeconfig,
		"cert-dir":          certDir,
		"hostname-override": f.settings.Node,
		"node-ip":           strings.Join(ips, ","),
	}, config.Component{Args: custom.Args, Files: custom.Files}), nil
}

func configuration(f facts) ([]byte, error) {
	own := derived{
		TLSCertFile:        f.serving.Pair,
		TLSPrivateKeyFile:  f.serving.Pair,
		ClusterDNS:         []netip.Addr{clusterDNS(f.settings.Network.ServiceCIDR[0])},
		SystemReserved:     reserved(f.settings.Spec.Roles, f.memoryMiB),
		EvictionHard:       evictBelow(f.memoryMiB),
		RegisterWithTaints: node.Taints(f.settings.Spec.Roles, nil),
	}
	own.Authentication.X509.ClientCAFile = f.serving.CA
	ownJSON, err := json.Marshal(own)
	if err != nil {
		return nil, err
	}
	layers := [][]byte{ownJSON}
	if !f.hardware {
		layers = append(layers, []byte(inNamespaces))
	}
	if custom := f.settings.Spec.Kubelet.Config; len(custom) > 0 && string(custom) != "null" {
		if err := checkFields(custom); err != nil {
			return nil, err
		}
		layers = append(layers, custom)
	}
	return service.Layers([]byte(base), layers...)
}

// checkFields refuses a misspelt field, which the kubelet would only log.
func checkFields(custom json.RawMessage) error {
	var given map[string]json.RawMessage
	if err := json.Unmarshal(custom, &given); err != nil {
		return wait.Fault("kubelet.config must be a map of KubeletConfiguration fields.")
	}
	known := slices.Collect(maps.Keys(config.UpstreamFields(config.KubeletType)))
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if slices.Contains(known, name) {
			continue
		}
		if i := slices.IndexFunc(known, func(field string) bool { return strings.EqualFold(field, name) }); i >= 0 {
			return wait.Fault("kubelet.config has the unknown field %q; did you mean %q?", name, known[i])
		}
		return wait.Fault("kubelet.config has the unknown field %q. It takes the fields of KubeletConfiguration v1beta1.", name)
	}
	return nil
}

// clusterDNS returns the tenth address of the range, which the kube-dns Service has.
func clusterDNS(services netip.Prefix) netip.Addr {
	address := services.Masked().Addr()
	for range 10 {
		address = address.Next()
	}
	return address
}

// reserved is what the pods' cgroup is kept from, so that the kernel kills in
// there before the node runs out. The PIDs cover the services and every pod's shim.
func reserved(roles config.Roles, memoryMiB uint64) map[string]string {
	mib := uint64(320)
	if roles.Has(config.RoleControlPlane) {
		mib += 576
	}
	if roles.Has(config.RoleEtcd) {
		mib += 128
	}
	// A kubelet does not start on a machine that has less than is reserved.
	return map[string]string{"cpu": "100m", "memory": fmt.Sprintf("%dMi", min(mib, memoryMiB*3/5)), "pid": "2000"}
}

// evictBelow lowers the default of 100 MiB on a small machine. The kubelet counts cached
// files that were lately used as taken, and there those alone would keep it evicting.
func evictBelow(memoryMiB uint64) map[string]string {
	if share := memoryMiB / 20; share < 100 {
		return map[string]string{"memory.available": fmt.Sprintf("%dMi", share)}
	}
	return nil
}

// healthURL follows a config that moves the health port. It is empty if there is none.
func healthURL(configuration []byte, args map[string]string) (string, error) {
	health := struct {
		Address string `json:"healthzBindAddress"`
		Port    int    `json:"healthzPort"`
	}{"127.0.0.1", 10248}
	if err := json.Unmarshal(configuration, &health); err != nil {
		return "", wait.Fault("In kubelet.config, healthzPort must be a number and healthzBindAddress an address.")
	}
	host, port := cmp.Or(args["healthz-bind-address"], health.Address), cmp.Or(args["healthz-port"], strconv.Itoa(health.Port))
	if port == "0" {
		return "", nil
	}
	if net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return "http://" + net.JoinHostPort(host, port) + "/healthz", nil
}
