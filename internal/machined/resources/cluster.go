package resources

import (
	"net/netip"
	"path/filepath"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// The ports of the servers, and the fixed addresses of the balancers to them.
const (
	APIServerPort  = 6443
	EtcdClientPort = 2379
	EtcdPeerPort   = 2380

	MachineBalancer   = "127.0.0.1:9344"
	APIServerBalancer = "127.0.0.1:6444"
	EtcdBalancer      = "127.0.0.1:2382"
)

// EgressSocket is where a control plane's tunnel takes the apiserver's HTTP CONNECT requests.
const EgressSocket = layout.RunDir + "/egress/egress.sock"

// Egress exists once EgressSocket listens.
var Egress = graph.Kind[struct{}]{Name: "egresses", Awaited: "the tunnel's socket"}

// Server is an etcd or control-plane node.
type Server struct {
	Name string `json:"name"`
	// Address is where it last answered or, until it has, where it should.
	Address netip.Addr   `json:"address"`
	Roles   config.Roles `json:"roles"`
}

// Servers lists the cluster's servers by name, this node included if it is one.
var Servers = graph.Kind[[]Server]{Name: "servers", Awaited: "the list of servers"}

// Callers maps the names of nodes to the addresses that they have lately called this server from.
var Callers = graph.Kind[map[string][]netip.Addr]{Name: "callers"}

// ClusterIdentity tells one cluster from another that has the same files.
type ClusterIdentity struct {
	ID    string `json:"id"`
	Epoch uint64 `json:"epoch"`
}

// Cluster exists once the node has founded or joined one, and lasts over reboots.
var Cluster = graph.Kind[ClusterIdentity]{Name: "clusters", Awaited: "the node to join the cluster"}

// Refusal says that the cluster does not take this machine under its name.
type Refusal struct {
	// Generation is that of the settings that would admit it.
	Generation uint64 `json:"generation"`
	Removed    bool   `json:"removed"`
	// NeedsVersion is set if the node is held back only because its image is older than this.
	NeedsVersion string `json:"needsVersion,omitempty"`
}

// Refused exists while the cluster refuses the node, which then runs no part of Kubernetes.
var Refused = graph.Kind[Refusal]{Name: "refusals"}

// BalancerStatus is how the servers behind a balancer are.
type BalancerStatus struct {
	Healthy []string `json:"healthy"`
	// Unhealthy maps the other servers to the reason.
	Unhealthy map[string]string `json:"unhealthy,omitempty"`
}

// MachineAPI is the ID of the balancer to the machine APIs. The others are Etcd and APIServer.
const MachineAPI = "machine"

// Balancer has one resource for each balancer that runs.
var Balancer = graph.Kind[BalancerStatus]{Name: "balancers", Awaited: "the balancer to %s", Shared: true}

// VIPStatus is what a control plane knows of the virtual IP.
type VIPStatus struct {
	Address netip.Addr `json:"address"`
	// Holder is empty while there is none, or this node cannot tell.
	Holder string `json:"holder,omitempty"`
	// Link is set only on the holder.
	Link string `json:"link,omitempty"`
}

// VIP exists on the control planes of a cluster that has a virtual IP.
var VIP = graph.Kind[VIPStatus]{Name: "vips"}

// CredentialFiles are a component's certificates, which are renewed in place.
type CredentialFiles struct {
	// CA verifies the other side.
	CA string `json:"ca"`
	// Pair holds a certificate and its key.
	Pair string `json:"pair"`
	// Kubeconfig is set for the clients of the apiserver.
	Kubeconfig string `json:"kubeconfig,omitempty"`
	// Trusted changes with the set of certificates in CA, for the Stamp of a service that reads it only once.
	Trusted string `json:"trusted,omitempty"`
	// Signer changes with the first of them.
	Signer string `json:"signer,omitempty"`
	// Rotations is that of the trust document that the files were written for.
	Rotations uint64 `json:"rotations,omitempty"`
}

// Current returns a wait while the files are behind the config's keys.
func (f CredentialFiles) Current(cfg *document.Config) error {
	if f.Rotations != cfg.Trust.Rotations {
		return wait.For("certificates from the new keys")
	}
	return nil
}

// The IDs of Credentials that other packages than pki read, beside Proxy.
const (
	// Admin is machined's client of the apiserver, on a control plane.
	Admin = "admin"
	// KubeletBootstrap is short-lived, and serves the kubelet until it has its own.
	KubeletBootstrap = "kubelet-bootstrap"
	// KubeletServing is what the kubelet shows to the apiserver.
	KubeletServing = "kubelet-serving"
	// KubeletClient is the kubelet's own, from its TLS bootstrap.
	KubeletClient = "kubelet-client"
)

// Credentials exist once their files do.
var Credentials = graph.Kind[CredentialFiles]{Name: "credentials", Awaited: "the %s certificate", Shared: true}

// PKIFile returns the path of a file that only the given service's user, and root, may read.
func PKIFile(owner, name string) string { return filepath.Join(layout.RunDir, "pki", owner, name) }

// Record is what the cluster knows of a node that has joined it.
type Record struct {
	Version int `json:"version"`
	// Key is the public half of the node's Identity.
	Key        []byte       `json:"key"`
	Generation uint64       `json:"generation"`
	Roles      config.Roles `json:"roles"`
	Addresses  []netip.Addr `json:"addresses,omitempty"`
	// Labels and Taints come from the node's signed settings.
	Labels map[string]string `json:"labels,omitempty"`
	Taints map[string]string `json:"taints,omitempty"`
	// Release is the version of the node's image.
	Release string `json:"release,omitempty"`
	// Outdated marks a machine that is pinned, so that osctl can reach it through
	// a tunnel, but may not join before it is upgraded.
	Outdated bool `json:"outdated,omitempty"`
	// Removed makes the record a tombstone.
	Removed bool `json:"removed,omitempty"`
}

// Records mirrors, on a server, the records in etcd by node name. It keeps its
// last content while etcd is out of reach.
var Records = graph.Kind[map[string]Record]{Name: "records", Awaited: "the list of nodes from etcd"}
