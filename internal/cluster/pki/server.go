package pki

import (
	"context"
	"crypto"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// The IDs of the apiserver's credentials. Those of the controller manager and
// the scheduler, and the apiserver's serving one, are the services' names.
const (
	APIServerEtcd    = "apiserver-etcd"
	APIServerKubelet = "apiserver-kubelet"
	FrontProxy       = "front-proxy"
)

// ControlPlane holds the secrets of the services that run as resources.UserKube.
var ControlPlane = ownerOf("control-plane", resources.UserKube)

var (
	admin      = ownerOf(resources.Admin, 0)
	etcdClient = ownerOf(etcd.ClientCredentials, 0)
	etcdMember = ownerOf(resources.Etcd, resources.UserEtcd)
)

// Controllers returns the controllers that keep the node's certificates current.
func Controllers(g *graph.Graph, p platform.Platform) []graph.Controller {
	return dated(p, graph.Controller{
		Name:      "server-certificates",
		Inputs:    graph.Kinds{resources.Config, resources.Addresses},
		Outputs:   graph.Kinds{resources.Credentials},
		Reconcile: issueLocally,
	}, kubeletController(g))
}

func issueLocally(_ context.Context, tx *graph.Tx) error {
	cfg, err := resources.Config.Need(tx)
	if err != nil {
		return err
	}
	own, err := resources.Addresses.Need(tx)
	if err != nil {
		return err
	}
	if err := forget(tx, cfg.Settings.Spec.Roles); err != nil {
		return err
	}
	now := time.Now()
	for _, l := range serverLeaves(cfg, own) {
		files, err := l.ensure(now, func(key crypto.PublicKey) ([]byte, error) { return l.ca.sign(l.subject, key, now) })
		if err != nil {
			return fmt.Errorf("the %s certificate: %w", l.id, err)
		}
		resources.Credentials.SetID(tx, l.id, files)
		tx.After(l.ca.checkInterval())
	}
	return nil
}

// forget deletes the keys of roles that the node no longer has, which a pod could now mount.
func forget(tx *graph.Tx, roles config.Roles) error {
	controlPlane := roles.Has(config.RoleControlPlane)
	var err error
	for owner, needed := range map[Owner]bool{ControlPlane: controlPlane, admin: controlPlane, etcdMember: roles.Has(config.RoleEtcd), etcdClient: roles.Server()} {
		if needed {
			continue
		}
		for id, files := range resources.Credentials.List(tx) {
			if filepath.Dir(files.Pair) == owner.Dir {
				resources.Credentials.DeleteID(tx, id)
			}
		}
		err = errors.Join(err, os.RemoveAll(owner.Dir))
	}
	return err
}

func serverLeaves(cfg *document.Config, own resources.AddressSet) []leaf {
	settings := cfg.Settings
	etcdCA := newAuthority(cfg, cfg.Trust.EtcdCA, cfg.Secrets.EtcdCAKey)
	var leaves []leaf
	if settings.Spec.Roles.Server() {
		leaves = append(leaves, leaf{id: etcd.ClientCredentials, owner: etcdClient, ca: etcdCA, subject: subject{Name: "machined", Client: true}})
	}
	if settings.Spec.Roles.Has(config.RoleEtcd) {
		// Clients of a balancer dial loopback.
		member := subject{Name: settings.Node, Hosts: []string{settings.Node, "127.0.0.1"}, Server: true, Client: true}
		leaves = append(leaves, leaf{id: etcd.MemberCredentials, owner: etcdMember, ca: etcdCA, subject: member})
	}
	if !settings.Spec.Roles.Has(config.RoleControlPlane) {
		return leaves
	}
	keys := cfg.Secrets.ControlPlane
	ca, proxyCA := newAuthority(cfg, cfg.Trust.KubernetesCA, keys.KubernetesCAKey), newAuthority(cfg, cfg.Trust.FrontProxyCA, keys.FrontProxyCAKey)
	// The controller manager and the scheduler keep to the apiserver of their own release.
	local := fmt.Sprintf("127.0.0.1:%d", resources.APIServerPort)
	client := func(name string) subject { return subject{Name: name, Client: true} }
	component := func(name string) subject {
		return subject{Name: name, Hosts: []string{"127.0.0.1"}, Server: true, Client: true}
	}
	return append(leaves,
		leaf{id: resources.APIServer, owner: ControlPlane, ca: ca, subject: subject{Name: "kube-apiserver", Hosts: apiServerHosts(settings, own), Server: true}},
		leaf{id: APIServerEtcd, owner: ControlPlane, ca: etcdCA, subject: client("kube-apiserver")},
		leaf{id: APIServerKubelet, owner: ControlPlane, ca: ca, subject: client("keelson:apiserver")},
		leaf{id: FrontProxy, owner: ControlPlane, ca: proxyCA, subject: client(FrontProxy)},
		leaf{id: resources.ControllerManager, owner: ControlPlane, ca: ca, subject: component("system:kube-controller-manager"), server: local},
		leaf{id: resources.Scheduler, owner: ControlPlane, ca: ca, subject: component("system:kube-scheduler"), server: local},
		leaf{id: resources.Addons, owner: admin, ca: ca, subject: client("keelson:addons"), server: resources.APIServerBalancer},
		leaf{id: resources.Admin, owner: admin, ca: ca, subject: subject{Name: "keelson:machined", Group: "system:masters", Client: true}, server: resources.APIServerBalancer},
	)
}

func apiServerHosts(settings document.Settings, own resources.AddressSet) []string {
	hosts := []string{
		"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local",
		"localhost", "127.0.0.1", "::1", settings.Node, settings.Spec.Address, endpointHost(settings),
	}
	for _, services := range settings.Network.ServiceCIDR {
		hosts = append(hosts, services.Masked().Addr().Next().String())
	}
	if vip := settings.Network.VIP; vip.IsValid() {
		hosts = append(hosts, vip.String())
	}
	return slices.Concat(hosts, texts(own.All), settings.Spec.APIServer.CertificateNames)
}

func endpointHost(settings document.Settings) string {
	if host, _, err := net.SplitHostPort(settings.Endpoint); err == nil {
		return host
	}
	return strings.Trim(settings.Endpoint, "[]")
}
