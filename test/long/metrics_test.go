package long

import (
	"fmt"
	"net/netip"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), harness.Promtool(t), args...)
	cmd.Stdin = strings.NewReader(input)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%s: %v\n%s", cmd, err, out)
	}
}

func TestAlerts(t *testing.T) {
	const cases = "testdata/alerts_test.yaml"
	rules := filepath.Join(harness.Checkout(t), "docs", "alerts.yaml")
	promtool(t, "", "check", "rules", rules)
	promtool(t, "", "test", "rules", cases)
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllSubmatch(harness.ReadFile(t, rules), -1) {
		if !strings.Contains(string(harness.ReadFile(t, cases)), fmt.Sprintf("alertname=%q", alert[1])) {
			t.Errorf("no case makes %s fire", alert[1])
		}
	}
}

func TestMetrics(t *testing.T) {
	c := harness.Create(t, harness.Options{ControlPlanes: 1, Etcd: 2, Workers: 1})
	if _, err := c.TryScrape("cp1"); err == nil {
		t.Fatal("metrics are served unasked")
	}
	set := func(m config.Metrics, nodes ...string) {
		for _, node := range nodes {
			c.EditNode(node, func(n *config.Node) { n.Metrics = m })
		}
		c.Apply()
	}
	on := config.Metrics{Listen: ":" + harness.MetricsPort}
	c.Edit(func(file *config.Cluster) { file.Backup.Schedule = "@every 10s" })
	set(on, "cp1", "etcd1", "etcd2", "w1")

	const date = `[1-9](\.\d+)?e\+09`
	server := c.WaitMetrics("cp1", `node_ready 1`, `node_info{.*name="cp1".*} 1`, `controller_passes_total{controller="metrics"} [1-9]\d*`,
		`etcd_healthy 1`, `etcd_member_healthy{member="etcd2"} 1`, `etcd_member_leader{.*} 1`, `balancer_healthy_servers{balancer="etcd"} 3`, `tunnels_accepted 1`,
		`backup_last_success_timestamp_seconds `+date, `backup_failures 0`, `etcd_database_bytes [1-9].*`,
		`certificate_expiry_timestamp_seconds{certificate="apiserver"} `+date, `ca_expiry_timestamp_seconds{ca="etcd"} `+date)
	worker := c.WaitMetrics("w1", `tunnel_open{server="cp1"} 1`, `balancer_server_healthy{balancer="apiserver",server="cp1"} 1`,
		`certificate_expiry_timestamp_seconds{certificate="kubelet-client"} `+date, `service_healthy{service_name="kubelet"} 1`)
	promtool(t, server, "check", "metrics")
	promtool(t, worker, "check", "metrics")
	t.Logf("a control plane's scrape has %d bytes in %d series", len(server), strings.Count(server, "\nkeelson_"))
	for _, file := range []string{"metrics.md", "alerts.yaml"} {
		for _, name := range regexp.MustCompile(`keelson_\w+`).FindAll(harness.ReadFile(t, filepath.Join(harness.Checkout(t), "docs", file)), -1) {
			if !strings.Contains(server+worker, "# TYPE "+string(name)+" ") {
				t.Errorf("%s names %s, which no node serves", file, name)
			}
		}
	}

	for _, shut := range []config.Metrics{{Listen: on.Listen, Allow: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}}, {}} {
		set(shut, "w1")
		if _, err := c.TryScrape("w1"); err == nil {
			t.Errorf("metrics are served in spite of %+v", shut)
		}
	}
	set(config.Metrics{Listen: "192.0.2.1" + on.Listen}, "w1")
	c.Must(harness.Match("Metrics are not served .* does not have that address", c.Notices("w1")))
	set(config.Metrics{Listen: on.Listen, Allow: []netip.Prefix{netip.PrefixFrom(netip.MustParseAddr(c.Machine("w1").Address), 24).Masked()}}, "w1")
	c.WaitMetrics("w1", `node_ready 1`)

	c.Cut("cp1")
	c.WaitMetrics("w1", `tunnel_open{server="cp1"} 0`, `balancer_healthy_servers{balancer="apiserver"} 0`, `node_ready 0`, `controller_waiting{controller="tunnel"} 1`)
	c.WaitMetrics("etcd1", `etcd_member_healthy{member="cp1"} 0`, `etcd_healthy 1`)
	c.Cut("etcd2")
	c.WaitMetrics("etcd1", `etcd_healthy 0`, `balancer_healthy_servers{balancer="etcd"} 0`)
}
