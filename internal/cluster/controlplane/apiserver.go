package controlplane

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiserverv1beta1 "k8s.io/apiserver/pkg/apis/apiserver/v1beta1"

	"github.com/keelson-os/keelson/internal/cluster/pki"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/service"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	authenticationFile = "authentication.json"
	egressFile         = "egress.json"
)

// throughTunnel covers only the "cluster" traffic: kubelets, webhooks and aggregated APIs.
var throughTunnel = apiserverv1beta1.EgressSelectorConfiguration{
	TypeMeta: metav1.TypeMeta{APIVersion: "apiserver.k8s.io/v1beta1", Kind: "EgressSelectorConfiguration"},
	EgressSelections: []apiserverv1beta1.EgressSelection{{
		Name: "cluster",
		Connection: apiserverv1beta1.Connection{
			ProxyProtocol: apiserverv1beta1.ProtocolHTTPConnect,
			Transport:     &apiserverv1beta1.Transport{UDS: &apiserverv1beta1.UDSTransport{UDSName: resources.EgressSocket}},
		},
	}},
}

func apiServerSpec(in inputs) (resources.Spec, error) {
	extra, flags := in.settings.Spec.APIServer, apiServerFlags(in)
	authentication, errAuthentication := json.Marshal(authenticationConfig(extra.OIDC))
	egress, errEgress := json.Marshal(throughTunnel)
	health := fmt.Sprintf("https://127.0.0.1:%d", resources.APIServerPort)
	spec := resources.Spec{
		User:  resources.UserKube,
		Files: map[string]string{authenticationFile: string(authentication), egressFile: string(egress)},
		Stamp: in.secrets.stamp,
		Ready: health + "/readyz",
		// A restart does nothing for an apiserver whose etcd is down.
		Live:        health + "/livez?exclude=etcd",
		Customized:  len(extra.OIDC) > 0 || extra.Audited(),
		StopTimeout: 10 * time.Second,
	}
	var errAudit error
	if extra.Audited() {
		errAudit = addAudit(&spec, flags, extra.AuditPolicy)
	}
	return service.Adjust(resources.APIServer, spec, flags, config.Component{Args: extra.Args, Files: extra.Files}),
		errors.Join(errAuthentication, errEgress, errAudit)
}

func apiServerFlags(in inputs) map[string]string {
	serving, etcd, kubelet, proxy := in.files[resources.APIServer], in.files[pki.APIServerEtcd], in.files[pki.APIServerKubelet], in.files[pki.FrontProxy]
	flags := map[string]string{
		"advertise-address":        in.addresses.Node[0].String(),
		"secure-port":              strconv.Itoa(resources.APIServerPort),
		"tls-cert-file":            serving.Pair,
		"tls-private-key-file":     serving.Pair,
		"service-cluster-ip-range": in.settings.Network.ServiceCIDR.String(),
		"allow-privileged":         "true",
		"profiling":                "false",

		"client-ca-file":             serving.CA,
		"authentication-config":      resources.ServiceFile(resources.APIServer, authenticationFile),
		"authorization-mode":         "Node,RBAC",
		"enable-admission-plugins":   "NodeRestriction",
		"encryption-provider-config": in.secrets.encryption,

		"service-account-issuer":           "https://kubernetes.default.svc.cluster.local",
		"service-account-key-file":         in.secrets.tokenKeys,
		"service-account-signing-key-file": in.secrets.tokenKey,

		"etcd-servers": "https://" + resources.EtcdBalancer,
		"etcd-cafile":  etcd.CA, "etcd-certfile": etcd.Pair, "etcd-keyfile": etcd.Pair,

		"kubelet-certificate-authority": kubelet.CA, "kubelet-client-certificate": kubelet.Pair, "kubelet-client-key": kubelet.Pair,
		"kubelet-preferred-address-types": "InternalIP",

		"proxy-client-cert-file": proxy.Pair, "proxy-client-key-file": proxy.Pair,
		"requestheader-client-ca-file":       proxy.CA,
		"requestheader-allowed-names":        pki.FrontProxy,
		"requestheader-username-headers":     "X-Remote-User",
		"requestheader-group-headers":        "X-Remote-Group",
		"requestheader-extra-headers-prefix": "X-Remote-Extra-",
		// Dialling pods and not Services works without kube-proxy, and tells the tunnel which node is meant.
		"enable-aggregator-routing": "true",

		// Otherwise open watches hold up every stop for a minute.
		"shutdown-watch-termination-grace-period": "2s",
	}
	if in.settings.Network.Tunnel != config.TunnelDisabled {
		flags["egress-selector-config-file"] = resources.ServiceFile(resources.APIServer, egressFile)
		// Two nodes behind NAT may have the same address, but never the same name.
		flags["kubelet-preferred-address-types"] = "Hostname,InternalIP"
	}
	return flags
}
