package config_test

import (
	"strings"
	"testing"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

func TestLoggingFaults(t *testing.T) {
	for receivers, want := range map[string]string{
		`{url: "logs:514"}`:                      "5:31 does not start with udp://",
		`{url: "https://logs:514"}`:              "5:31 does not start with udp://",
		`{url: "tcp://logs"}`:                    "5:31 needs a valid host and port",
		`{url: "tcp://:514"}`:                    "5:31 needs a valid host and port",
		`{url: "udp://logs:70000"}`:              "5:31 needs a valid host and port",
		`{url: "tls://token@logs:514"}`:          "5:31 more than a host and a port",
		`{format: json}`:                         "5:25 is missing",
		`{url: "tcp://a:1", format: gelf}`:       "5:52 use syslog or json",
		`{url: "tcp://a:1", sources: []}`:        "5:53 is empty",
		`{url: "tcp://a:1", sources: [etcd]}`:    "5:54 use services, kernel or containers",
		`{url: "tcp://a:1"}, {url: "tcp://a:1"}`: "5:51 repeats an earlier receiver",
		`{url: "tcp://a:1"}, {url: "tcp://a:2"}, {url: "tcp://a:3"}, {url: "tcp://a:4"}, {url: "tcp://a:5"}`: "5:24 up to 4",
	} {
		t.Run(receivers, func(t *testing.T) { wantFaults(t, oneNode+"    logging: {forward: ["+receivers+"]}\n", want) })
	}
}

func TestANodeOverridesLoggingAndDebug(t *testing.T) {
	if c := parse(t, oneNode); !c.Nodes["cp1"].Debug.Allowed() || strings.Contains(asJSON(c), "logging") || strings.Contains(asJSON(c), "debug") {
		t.Errorf("a file without the settings gives %s", asJSON(c))
	}
	const defaults = "defaults:\n  debug: {enabled: false}\n  logging: {forward: [{url: \"udp://[2001:db8::1]:514\", sources: [kernel]}]}\n"
	n := parse(t, oneNode+defaults).Nodes["cp1"]
	if to := n.Logging.Forward; n.Debug.Allowed() || len(to) != 1 || !to[0].Takes(config.LogKernel) || to[0].Takes(config.LogContainers) {
		t.Errorf("the defaults give %+v", n)
	}
	n = parse(t, oneNode+"    debug: {enabled: true}\n    logging: {forward: []}\n"+defaults).Nodes["cp1"]
	if !n.Debug.Allowed() || len(n.Logging.Forward) != 0 {
		t.Errorf("a node that overrides the defaults gets %+v", n)
	}
}
