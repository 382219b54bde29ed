package config

import (
	"encoding/json"
	"net/netip"
	"slices"
)

// The header of a cluster file.
const (
	APIVersion = "keelson/v1"
	Kind       = "Cluster"
)

// Cluster is a cluster file.
type Cluster struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Name       string `json:"name"`
	// Image is the file or registry reference of the image that the nodes should
	// run. Only osctl reads it. A relative path starts at the cluster file.
	Image string `json:"image,omitempty"`
	// Endpoint is the host, with an optional port, that Kubernetes clients dial.
	Endpoint string  `json:"endpoint,omitempty"`
	Network  Network `json:"network"`
	Trust    Trust   `json:"trust,omitzero"`
	Backup   Backup  `json:"backup,omitzero"`
	Upkeep   Upkeep  `json:"upkeep,omitzero"`
	// Defaults are merged under every node: maps merge by key and lists replace.
	Defaults Node `json:"defaults,omitzero"`
	// Nodes have the defaults merged in once the file is parsed.
	Nodes map[string]Node `json:"nodes"`
}

// Network is the part of networking that all nodes share.
type Network struct {
	// VIP is an address that the healthy control planes hold in turn.
	VIP netip.Addr `json:"vip,omitzero"`
	// PodCIDR is one range, or one of each IP family, the primary one first.
	PodCIDR CIDRs `json:"podCIDR"`
	// ServiceCIDR has the same families as PodCIDR, in the same order.
	ServiceCIDR CIDRs `json:"serviceCIDR"`
	// NodeSubnets picks a node's IP when it has several. Earlier subnets win.
	NodeSubnets []netip.Prefix `json:"nodeSubnets,omitempty"`
	// CNI is the pod network.
	CNI CNI `json:"cni"`
	// KubeProxy turns kube-proxy on or off. It is on by default.
	KubeProxy bool `json:"kubeProxy"`
	// Tunnel says which of the apiserver's connections ride on connections that the nodes open.
	Tunnel TunnelMode `json:"tunnel"`
	// TunnelEtcd makes a node's etcd clients reach etcd through the machine API's port instead of port 2379.
	TunnelEtcd bool `json:"tunnelEtcd,omitempty"`
	// Firewall is on unless it is false. The default is left out, so that releases without it can read the settings.
	Firewall *bool `json:"firewall,omitempty"`
}

// Firewalled reports whether only members may reach etcd, the kubelets and the overlay.
func (n Network) Firewalled() bool { return n.Firewall == nil || *n.Firewall }

// CIDRs is a list of ranges that is written as one string, with commas.
type CIDRs []netip.Prefix

// CNI names a pod network.
type CNI string

// The pod networks. All but CNINone are flannel backends.
const (
	CNIVXLAN     CNI = "vxlan"
	CNIHostGW    CNI = "host-gw"
	CNIWireGuard CNI = "wireguard"
	CNINone      CNI = "none"
)

// TunnelMode says what the apiserver reaches through the tunnel.
type TunnelMode string

// The tunnel modes.
const (
	// TunnelDisabled dials everything directly.
	TunnelDisabled TunnelMode = "disabled"
	// TunnelAgent reaches kubelets through the tunnel. It is the default.
	TunnelAgent TunnelMode = "agent"
	// TunnelCluster also reaches pods and Services through the tunnel.
	TunnelCluster TunnelMode = "cluster"
)

// Trust holds public keys only. Each is an Ed25519 key in OpenSSH's one-line form.
type Trust struct {
	// ID tells this cluster from any other with the same name and people.
	ID string `json:"id,omitempty"`
	// MachineCAs are the keys that vouch for the nodes' API certificates.
	MachineCAs []string          `json:"machineCAs,omitempty"`
	People     map[string]Person `json:"people,omitempty"`
	ImageKeys  []string          `json:"imageKeys,omitempty"`
}

// Person is someone, or some job, who may use the machine API.
type Person struct {
	Role Access `json:"role"`
	Key  string `json:"key"`
}

// Access is a person's role.
type Access string

// The roles of people.
const (
	// AccessAdmin may do everything.
	AccessAdmin Access = "admin"
	// AccessSigner may read nodes and sign settings, and needs no secret.
	AccessSigner Access = "signer"
	// AccessOperator may read nodes, and restart and reboot them.
	AccessOperator Access = "operator"
	// AccessReader may read nodes, and nothing that holds a secret.
	AccessReader Access = "reader"
	// AccessBackup may make and fetch backups, which it cannot open.
	AccessBackup Access = "backup"
)

// Node is the settings of one node.
type Node struct {
	// Address says where to reach the node, as an IP or a host name. It
	// configures nothing, and a node behind NAT leaves it out.
	Address string `json:"address,omitempty"`
	// Roles defaults to all three.
	Roles  Roles             `json:"roles,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	// Taints maps a key to "Effect" or "value:Effect".
	Taints  map[string]string `json:"taints,omitempty"`
	Sysctls map[string]string `json:"sysctls,omitempty"`
	Install Install           `json:"install,omitzero"`
	// Encryption can change only while the node is blank.
	Encryption Encryption        `json:"encryption,omitempty"`
	Volumes    map[string]Volume `json:"volumes,omitempty"`
	Links      Links             `json:"links,omitempty"`
	// Nameservers replace those from DHCP, and those of the links. An empty list is kept, as it overrides the defaults.
	Nameservers []netip.Addr `json:"nameservers,omitzero"`

	Kubelet           Kubelet   `json:"kubelet,omitzero"`
	APIServer         Component `json:"apiServer,omitzero"`
	ControllerManager Component `json:"controllerManager,omitzero"`
	Scheduler         Component `json:"scheduler,omitzero"`
	Etcd              Component `json:"etcd,omitzero"`

	Upgrade Upgrade `json:"upgrade,omitzero"`

	Logging Logging `json:"logging,omitzero"`
	Debug   Debug   `json:"debug,omitzero"`
	Metrics Metrics `json:"metrics,omitzero"`

	Time  Time  `json:"time,omitzero"`
	Proxy Proxy `json:"proxy,omitzero"`
	// ExtraCAs are certificates in PEM, trusted for servers outside the cluster.
	ExtraCAs []string `json:"extraCAs,omitzero"`
}

// Component adjusts one upstream program.
type Component struct {
	// Args are flags, without the leading dashes. They replace built-in ones of the same name.
	Args map[string]string `json:"args,omitempty"`
}

// Kubelet adjusts the kubelet.
type Kubelet struct {
	// Args are flags, without the leading dashes.
	Args map[string]string `json:"args,omitempty"`
	// Config is a JSON object of KubeletConfiguration fields, merged over the built-in ones.
	Config json.RawMessage `json:"config,omitempty"`
}

// Role is a job that a node does.
type Role string

// The roles of nodes.
const (
	RoleEtcd         Role = "etcd"
	RoleControlPlane Role = "control-plane"
	RoleWorker       Role = "worker"
)

// Roles is a set of roles. Parsing puts it in the order of the constants.
type Roles []Role

// Has reports whether role is in the set.
func (r Roles) Has(role Role) bool { return slices.Contains(r, role) }

// Kubelet reports whether a node with these roles is a Kubernetes Node.
func (r Roles) Kubelet() bool { return r.Has(RoleWorker) || r.Has(RoleControlPlane) }

// Server reports whether other nodes depend on a node with these roles.
func (r Roles) Server() bool { return r.Has(RoleEtcd) || r.Has(RoleControlPlane) }
