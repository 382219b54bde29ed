package metrics

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/keelson-os/keelson/internal/cluster/recovery"
	"github.com/keelson-os/keelson/internal/cluster/tunnel"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	statsv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/stats/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// etcdTimeout leaves most of Prometheus' usual ten seconds, as a scrape matters most when etcd hangs.
const etcdTimeout = 3 * time.Second

// Node is what a scrape reads. It implements prometheus.Collector.
type Node struct {
	Graph   *graph.Graph
	Status  func(context.Context, *machinev1.StatusRequest) (*machinev1.StatusResponse, error)
	Volumes func() []*statsv1.Volume
	Etcd    func(context.Context) *statsv1.Etcd
	Backups func(context.Context) (recovery.Standing, error)
	Tunnels func() []string
}

// Describe names nothing, since what a node has depends on its roles.
func (Node) Describe(chan<- *prometheus.Desc) {}

// Collect leaves out what the node does not know. A zero would be taken for a fact.
func (n Node) Collect(metrics chan<- prometheus.Metric) {
	cfg, configured := resources.Config.Get(n.Graph)
	if !configured {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), etcdTimeout)
	defer cancel()
	out := scrape(metrics)
	n.machine(ctx, out, cfg)
	n.controllers(out)
	n.routes(out, cfg.Settings.Spec.Roles)
	n.certificates(out, cfg)
	if cluster := n.Etcd(ctx); cluster != nil {
		members(out, cluster)
		if cluster.GetHealthy() {
			n.backups(ctx, out)
		}
	}
}

func (n Node) machine(ctx context.Context, out scrape, cfg *document.Config) {
	if status, err := n.Status(ctx, &machinev1.StatusRequest{}); err == nil {
		out.add("node_info", "The node's name, cluster, roles and version.", 1, label{"name", status.GetName()},
			label{"cluster_name", cfg.Trust.Cluster}, label{"roles", strings.Join(status.GetRoles(), ",")}, label{"version", status.GetVersion()})
		out.add("node_ready", "Whether the node is healthy in all its roles.", truth(status.GetReady()))
		out.add("config_generation", "The generation of the node's settings.", float64(status.GetGeneration()))
	}
	for name, service := range resources.Service.List(n.Graph) {
		out.add("service_healthy", "Whether the service runs and passes its check.", truth(service.Healthy), label{"service_name", name})
		out.add("service_restarts_total", "Restarts of the service.", float64(service.Restarts), label{"service_name", name})
	}
	for _, v := range n.Volumes() {
		out.add("volume_size_bytes", "The size of the file system.", float64(v.GetSizeBytes()), label{"volume", v.GetName()})
		out.add("volume_available_bytes", "The free space in the file system.", float64(v.GetAvailableBytes()), label{"volume", v.GetName()})
	}
}

func (n Node) controllers(out scrape) {
	for _, c := range n.Graph.Shapes() {
		tally, of := n.Graph.Tally(c.Name), label{"controller", c.Name}
		out.add("controller_waiting", "Whether the controller is blocked.", truth(len(c.Waits) > 0), of)
		out.add("controller_passes_total", "Passes of the controller.", float64(tally.Passes), of)
		out.add("controller_errors_total", "Passes that ended in an error, and not just in a wait.", float64(tally.Failures), of)
		out.add("controller_busy_seconds_total", "The time that the passes took.", tally.Busy.Seconds(), of)
	}
}

func members(out scrape, cluster *statsv1.Etcd) {
	out.add("etcd_healthy", "Whether the node's member votes, and is part of a quorum.", truth(cluster.GetHealthy()))
	for _, m := range cluster.GetMembers() {
		of := label{"member", m.GetName()}
		out.add("etcd_member_voter", "1 for a voter, 0 for a learner.", truth(!m.GetLearner()), of)
		out.add("etcd_member_leader", "Whether the node's member follows this one.", truth(m.GetLeader()), of)
		out.add("etcd_member_healthy", "Whether the member answers this node as part of a quorum.", truth(m.GetHealthy()), of)
	}
	if cluster.GetDatabaseBytes() == 0 {
		return
	}
	out.add("etcd_database_bytes", "The size of the member's database.", float64(cluster.GetDatabaseBytes()))
	out.add("etcd_quota_bytes", "The size at which etcd takes no more writes.", float64(cluster.GetQuotaBytes()))
	for alarm, raised := range map[string]bool{"full": cluster.GetFull(), "corrupt": cluster.GetCorrupt()} {
		out.add("etcd_alarm", "Whether any member has raised the alarm.", truth(raised), label{"alarm", alarm})
	}
}

func (n Node) routes(out scrape, roles config.Roles) {
	for id, balancer := range resources.Balancer.List(n.Graph) {
		of := label{"balancer", id}
		out.add("balancer_healthy_servers", "How many servers the balancer can use.", float64(len(balancer.Healthy)), of)
		server := func(name string, healthy bool) {
			out.add("balancer_server_healthy", "Whether the server passes the balancer's check.", truth(healthy), of, label{"server", name})
		}
		for _, name := range balancer.Healthy {
			server(name, true)
		}
		for name := range balancer.Unhealthy {
			server(name, false)
		}
	}
	for name, link := range tunnel.Links.List(n.Graph) {
		out.add("tunnel_open", "Whether the node's tunnel to the control plane is open.", truth(link.Open), label{"server", name})
	}
	if roles.Has(config.RoleControlPlane) {
		out.add("tunnels_accepted", "How many nodes' tunnels end at this control plane.", float64(len(n.Tunnels())))
	}
}

func (n Node) backups(ctx context.Context, out scrape) {
	standing, err := n.Backups(ctx)
	if err != nil {
		return
	}
	out.add("backup_failures", "Scheduled backups that have failed since the last good one.", float64(standing.Failures))
	out.moment("backup_last_success_timestamp_seconds", "When the schedule's last good backup began.", standing.Last)
	out.moment("backup_due_timestamp_seconds", "When the next scheduled backup is, or was, due.", standing.Due)
}

func (n Node) certificates(out scrape, cfg *document.Config) {
	out.add("certificate_lifetime_seconds", "How long new certificates last.", cfg.Settings.Upkeep.Lifetime().Seconds())
	for id, files := range resources.Credentials.List(n.Graph) {
		// A node that has given up its kubelet keeps these until it reboots, and renews them no more.
		if !cfg.Settings.Spec.Roles.Kubelet() && filepath.Dir(files.Pair) == resources.PKIFile(resources.Kubelet, "") {
			continue
		}
		pair, _ := os.ReadFile(files.Pair) // One that is gone has no date.
		out.moment("certificate_expiry_timestamp_seconds", "When the certificate ends.", expiry(pair), label{"certificate", id})
	}
	for id, bundle := range map[string]string{"kubernetes": cfg.Trust.KubernetesCA, "front-proxy": cfg.Trust.FrontProxyCA, "etcd": cfg.Trust.EtcdCA} {
		out.moment("ca_expiry_timestamp_seconds", "When the certificate of the CA that signs ends.", expiry([]byte(bundle)), label{"ca", id})
	}
}

// expiry is that of the first certificate in PEM, or zero.
func expiry(data []byte) time.Time {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			return certificate.NotAfter
		}
	}
	return time.Time{}
}
