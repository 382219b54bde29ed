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
	// APIVersion is the version of the file's format. There is only one.
	APIVersion string `json:"apiVersion"`
	// Kind is the kind of file. There is only one.
	Kind string `json:"kind"`
	// Name is the cluster's name, of up to 63 letters, digits, "-", "_" and ".". Nodes refuse a config with another name.
	Name string `json:"name"`
	// Image is the file or registry reference that osctl upgrade moves to, and that blank nodes get. A relative path
	// starts at the cluster file.
	Image string `json:"image,omitempty"`
	// Endpoint is the host, with an optional port, that Kubernetes clients dial.
	Endpoint string  `json:"endpoint,omitempty"`
	Network  Network `json:"network"`
	// Trust holds public keys only, each an Ed25519 key in OpenSSH's one-line form. osctl init and osctl access write
	// it.
	Trust Trust `json:"trust,omitzero"`
	// Backup says when the etcd nodes make backups, where they keep them, and for how long.
	Backup Backup `json:"backup,omitzero"`
	// Upkeep says how often certificates are renewed and etcd is defragmented.
	Upkeep Upkeep `json:"upkeep,omitzero"`
	// Addons are on unless they are switched off here.
	Addons Addons `json:"addons,omitzero"`
	// Registries say how to reach image and chart registries, by host.
	Registries map[string]Registry `json:"registries,omitempty"`
	// Manifests are sets of Kubernetes objects by name, which the control planes apply.
	Manifests map[string]Manifest `json:"manifests,omitempty"`
	// Charts are Helm releases by name, which the control planes install.
	Charts map[string]Chart `json:"charts,omitempty"`
	// Defaults are settings for all nodes, with any field of a node but its address. Maps merge by key and lists
	// replace.
	Defaults Node `json:"defaults,omitzero"`
	// Nodes are the nodes' settings by name: up to 63 lower-case letters, digits, "-" and ".". That is a node's host
	// name, and its name in Kubernetes.
	Nodes map[string]Node `json:"nodes"`
}

// Network is the part of networking that all nodes share.
type Network struct {
	// VIP is a free address in the control planes' subnet, which the healthy ones hold in turn.
	VIP netip.Addr `json:"vip,omitzero"`
	// PodCIDR is the pods' range: /8 to /24 of IPv4, /48 to /64 of IPv6, or one of each with a comma between, the
	// primary one first. Each node takes a /24 or a /64. It cannot change once a node has it.
	PodCIDR CIDRs `json:"podCIDR"`
	// ServiceCIDR is the Services' range: /8 to /28 of IPv4 or /64 to /124 of IPv6, with the families of podCIDR in
	// the same order. Its tenth address is cluster DNS. It cannot change once a node has it.
	ServiceCIDR CIDRs `json:"serviceCIDR"`
	// NodeSubnets pick a node's IP when it has several. Earlier subnets win.
	NodeSubnets []netip.Prefix `json:"nodeSubnets,omitempty"`
	// CNI is the backend of flannel, or none to bring your own pod network.
	CNI CNI `json:"cni"`
	// KubeProxy runs kube-proxy.
	KubeProxy bool `json:"kubeProxy"`
	// Tunnel is what the apiserver reaches over connections that the nodes open: nothing, kubelets, or pods and
	// Services too.
	Tunnel TunnelMode `json:"tunnel"`
	// TunnelEtcd makes a node's etcd clients reach etcd through the machine API's port instead of port 2379.
	TunnelEtcd bool `json:"tunnelEtcd,omitempty"`
	// Firewall lets only members reach etcd, the kubelets and VXLAN. The default is true.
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
	// ID tells this cluster from any other with the same name and people. Never change it.
	ID string `json:"id,omitempty"`
	// MachineCAs are the keys that vouch for the nodes' API certificates.
	MachineCAs []string `json:"machineCAs,omitempty"`
	// People are the people and jobs that may use the machine API, by name. At least one is an admin.
	People map[string]Person `json:"people,omitempty"`
	// ImageKeys are the keys of builders whose images the nodes take, beside the one who built the image that they
	// run.
	ImageKeys []string `json:"imageKeys,omitempty"`
}

// Person is someone, or some job, who may use the machine API.
type Person struct {
	// Role says what they may do.
	Role Access `json:"role"`
	// Key is their public key. No two people share one.
	Key string `json:"key"`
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
	// Address is the IP or host name at which to reach the node, with no port. It configures nothing. A node with the
	// etcd or control-plane role needs one, and a worker behind NAT leaves it out.
	Address string `json:"address,omitempty"`
	// Roles are the node's jobs. The default is all three.
	Roles Roles `json:"roles,omitempty"`
	// Labels are labels of the Node, including those that a kubelet may not set itself.
	Labels map[string]string `json:"labels,omitempty"`
	// Taints map a key to "Effect" or "value:Effect", with NoSchedule, PreferNoSchedule or NoExecute.
	Taints map[string]string `json:"taints,omitempty"`
	// Sysctls are kernel settings by name. One that is taken out gets its old value back.
	Sysctls map[string]string `json:"sysctls,omitempty"`
	// Install says where a node that boots from a medium installs itself. An installed node ignores it.
	Install Install `json:"install,omitzero"`
	// Encryption is how the node's own disk is kept. The default is none. It can change only while the node is blank.
	Encryption Encryption `json:"encryption,omitempty"`
	// Volumes are whole extra disks by name, each mounted at /var/mnt/NAME.
	Volumes map[string]Volume `json:"volumes,omitempty"`
	// Links are the network links by name, each with exactly one of match, bond, vlan and bridge. The default is
	// DHCPv4 and SLAAC on every card.
	Links Links `json:"links,omitempty"`
	// Nameservers are up to three DNS servers, which replace those from DHCP and those of the links. An empty list
	// overrides the defaults.
	Nameservers []netip.Addr `json:"nameservers,omitzero"`

	// KernelModules are loaded by name, from those that the image holds. One that is
	// taken out of the file is unloaded.
	KernelModules map[string]KernelModule `json:"kernelModules,omitempty"`
	// StaticPods are Pod manifests by name, which the kubelet runs by itself. A node's
	// own replaces the whole of one of the same name in the defaults.
	StaticPods map[string]json.RawMessage `json:"staticPods,omitempty"`

	// Kubelet adjusts the kubelet. A change restarts it, and no pod.
	Kubelet Kubelet `json:"kubelet,omitzero"`
	// KubeProxy adjusts kube-proxy. A change restarts it.
	KubeProxy KubeProxy `json:"kubeProxy,omitzero"`
	// Containerd adjusts the container runtime. A change restarts it, and no pod.
	Containerd Containerd `json:"containerd,omitzero"`
	// APIServer adjusts the apiserver. A change of anything but its certificateNames restarts it.
	APIServer APIServer `json:"apiServer,omitzero"`
	// ControllerManager adjusts the controller manager. A change restarts it.
	ControllerManager Component `json:"controllerManager,omitzero"`
	// Scheduler adjusts the scheduler. A change restarts it.
	Scheduler Scheduler `json:"scheduler,omitzero"`
	// Etcd adjusts etcd. A change restarts it, on one member at a time.
	Etcd Component `json:"etcd,omitzero"`

	// Upgrade says how the node tries a new image.
	Upgrade Upgrade `json:"upgrade,omitzero"`

	Logging Logging `json:"logging,omitzero"`
	Debug   Debug   `json:"debug,omitzero"`
	Metrics Metrics `json:"metrics,omitzero"`

	Time  Time  `json:"time,omitzero"`
	Proxy Proxy `json:"proxy,omitzero"`
	// ExtraCAs are PEM texts of CAs that are trusted for servers outside the cluster.
	ExtraCAs []string `json:"extraCAs,omitzero"`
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
