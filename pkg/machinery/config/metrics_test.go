package config_test

import (
	"strings"
	"testing"
)

func TestMetricsFaults(t *testing.T) {
	for line, want := range map[string]string{
		`metrics: {listen: 9346}`:                   `5:23 write ":9346"`,
		`metrics: {listen: "cp1:9346"}`:             "5:23 an IP address and a port",
		`metrics: {listen: ":0"}`:                   `5:23 cannot be ":0"`,
		`metrics: {listen: ":70000"}`:               `5:23 cannot be ":70000"`,
		`metrics: {listen: "224.0.0.1:9346"}`:       "5:23 cannot be",
		`metrics: {listen: "127.0.0.1:2379"}`:       "5:23 belongs to etcd",
		`metrics: {listen: ":9345"}`:                "5:23 belongs to the machine API",
		`metrics: {allow: [192.0.2.1]}`:             "5:23 a range such as",
		`metrics: {allow: ["::ffff:10.0.0.0/104"]}`: "5:23 must be a range",
	} {
		t.Run(line, func(t *testing.T) { wantFaults(t, oneNode+"    "+line+"\n", want) })
	}
}

func TestMetricsAreOffUnlessAskedFor(t *testing.T) {
	if c := parse(t, oneNode); c.Nodes["cp1"].Metrics.Served() || strings.Contains(asJSON(c), "metrics") {
		t.Errorf("a file without metrics gives %s", asJSON(c))
	}
	const defaults = "defaults:\n  metrics: {listen: \":9346\", allow: [192.0.2.0/24]}\n"
	if m := parse(t, oneNode+defaults).Nodes["cp1"].Metrics; !m.Served() || len(m.Allow) != 1 {
		t.Errorf("the defaults give %+v", m)
	}
	if m := parse(t, oneNode+"    metrics: {listen: off, allow: []}\n"+defaults).Nodes["cp1"].Metrics; m.Served() || len(m.Allow) != 0 {
		t.Errorf("a node that overrides the defaults gets %+v", m)
	}
}
