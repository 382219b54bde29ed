package config_test

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// FuzzParse holds any file to one of two outcomes: plain faults, or a cluster
// that nodes accept and that survives being written and edited.
func FuzzParse(f *testing.F) {
	for _, text := range []string{
		sample(), crlf(sample()), utf16(unicode.LittleEndian, sample()), asJSON(parse(f, sample())), "",
		"name: a\nx-w: &w {roles: [worker]}\nnodes:\n  a: {address: a}\n  w1: {<<: *w, kubelet: {config: {maxPods: 1}}}\n",
		"name: a\nnodes: {a: {address: '::1', links: {l: {match: {name: e0}, addresses: [192.0.2.1/24]}}}}\n",
		"name: a\nnodes: {a: {address: a}}\ndefaults:\n  kernelModules: {nbd: {parameters: {nbds_max: 2}}}\n" +
			"  apiServer: {certificateNames: [k.example], oidc: [{issuer: 'https://id.example', audiences: [k]}], auditPolicy: {rules: [{level: Metadata}]}}\n" +
			"  containerd: {runtimes: {r: {options: {BinaryName: /r}}}}\n  logging: {forward: [{url: 'tcp://logs.example:514'}]}\n" +
			"  staticPods: {p: {apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: c, image: i}]}}}\n",
		"name: a\nname: b\nnodes: [a]\n",
	} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := config.Parse("cluster.yaml", data)
		if err != nil {
			wantPlainFaults(t, err)
			return
		}
		for name, node := range c.Nodes {
			if err := config.ValidateNode(name, c.Network, node); err != nil {
				t.Fatalf("a node would refuse what the parser accepts: %v", err)
			}
		}
		same(t, meaning(c), meaning(parse(t, string(must(config.Marshal(c))))))
		if edited, err := config.SetImage(data, "next"); err == nil {
			c.Image = "next"
			same(t, meaning(c), meaning(parse(t, string(edited))))
		}
	})
}

// meaning leaves out how raw JSON is spelt.
func meaning(c *config.Cluster) string {
	var tree any
	must(0, json.Unmarshal([]byte(asJSON(c)), &tree))
	return asJSON(tree)
}

func wantPlainFaults(t *testing.T, err error) {
	faults, _ := errors.AsType[config.Faults](err)
	if len(faults) == 0 {
		t.Fatalf("neither a cluster nor faults: %v", err)
	}
	for _, fault := range faults {
		if fault.Line < 1 || fault.Column < 1 || strings.ContainsAny(fault.Message, "\r\n\x1b") {
			t.Fatalf("not a plain fault: %#v", fault)
		}
	}
}
