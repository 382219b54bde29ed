package main

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	published "github.com/keelson-os/keelson/schema"
)

const (
	checkout = "../.."
	oneNode  = "name: lab\nnodes:\n  cp1:\n    address: 192.0.2.11\n"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestTheGeneratedFilesAreCurrent(t *testing.T) {
	files, err := generate(checkout)
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range files {
		if stored, err := os.ReadFile(filepath.Join(checkout, name)); err != nil || string(stored) != want {
			t.Errorf("%s is not what the types say; run: make generate", name)
		}
	}
}

// validator judges YAML as an editor does.
func validator() func(text string) error {
	compiler := jsonschema.NewCompiler()
	must(0, compiler.AddResource("cluster.json", must(jsonschema.UnmarshalJSON(strings.NewReader(published.Cluster)))))
	compiled := must(compiler.Compile("cluster.json"))
	return func(text string) error {
		var value any
		if err := yaml.Unmarshal([]byte(text), &value); err != nil {
			return err
		}
		return compiled.Validate(must(jsonschema.UnmarshalJSON(bytes.NewReader(must(json.Marshal(value))))))
	}
}

func TestTheSchemaAgreesWithTheParser(t *testing.T) {
	validate := validator()
	sample := string(must(os.ReadFile(filepath.Join(checkout, configDir, "testdata/v1/cluster.yaml"))))
	files := map[string]bool{
		sample: true,
		string(must(json.Marshal(must(config.Parse("", []byte(sample)))))): true,
		oneNode + "x-anchors: &a {roles: [worker]}\n":                      true,
		oneNode + "network:\nbackup: {maxAge: 30d, keep: '3'}\n":           true,

		"nodes: {}":                                  false,
		oneNode + "kind: Node\n":                     false,
		oneNode + "labels: {a: b}\n":                 false,
		oneNode + "network: {cni: calico}\n":         false,
		oneNode + "network: {kubeProxy: maybe}\n":    false,
		oneNode + "network: {podCIDR: 10.0.0.0}\n":   false,
		oneNode + "backup: {maxAge: soon}\n":         false,
		oneNode + "trust: {people: {a: {key: b}}}\n": false,
	}
	for line, good := range map[string]bool{
		"labels: {version: 1.10, on: true, empty: }":                                   true,
		"install: {wipe: no}":                                                          true,
		"kernelModules: {nbd: , dummy: {parameters: {numdummies: 2}}}":                 true,
		"kubelet: {config: {maxPods: 5, clusterDNS: null, logging: {notYetKnown: 1}}}": true,

		"adress: a":                  false,
		"roles:":                     false,
		"roles: [ectd]":              false,
		"labels: [a]":                false,
		"nameservers: [dns.example]": false,
		"links: {a: {match: {driver: b}, mtu: big}}":                        false,
		"kubelet: {config: {maxpods: 5}}":                                   false,
		"kubelet: {config: {maxPods: '5'}}":                                 false,
		"scheduler: {config: {profiles: [{name: a}]}}":                      false,
		"apiServer: {oidc: [{issuer: https://a.example}]}":                  false,
		"apiServer: {auditPolicy: {rules: [{level: All}]}}":                 false,
		"staticPods: {a: {spec: {containers: [{name: a, imag: b}]}}}":       false,
		"containerd: {config: {plugins: {io.containerd.cri.v1.image: {}}}}": false,
	} {
		files[oneNode+"    "+line+"\n"] = good
	}
	for text, good := range files {
		_, parsed := config.Parse("cluster.yaml", []byte(text))
		if validated := validate(text); (parsed == nil) != good || (validated == nil) != good {
			t.Errorf("%s\nshould be good: %t\nparser: %v\nschema: %v", text, good, parsed, validated)
		}
	}
}

var (
	yamlBlock = regexp.MustCompile("(?ms)^```yaml\n(.*?)^```$")
	// topField tells an example of the cluster file from one of Kubernetes or Prometheus.
	topField = regexp.MustCompile(`(?m)^(nodes|defaults|network|backup|upkeep|trust|image|endpoint):`)
	hasName  = regexp.MustCompile(`(?m)^name:`)
)

func TestTheDocsExamplesFitTheSchema(t *testing.T) {
	validate, examples := validator(), 0
	for _, page := range append(must(filepath.Glob(checkout+"/docs/*.md")), checkout+"/README.md") {
		for _, block := range yamlBlock.FindAllStringSubmatch(string(must(os.ReadFile(page))), -1) {
			text := block[1]
			if !topField.MatchString(text) {
				continue
			}
			if examples++; !hasName.MatchString(text) {
				text += "name: lab\n"
			}
			err := validate(text)
			// An example of defaults lacks only a node, unless it is cut short.
			if err == nil && strings.HasPrefix(text, "defaults:") && !strings.Contains(text, "\nnodes:") && !strings.Contains(text, "…") {
				_, err = config.Parse(page, []byte(text+"nodes: {cp1: {address: 192.0.2.11}}\n"))
			}
			if err != nil {
				t.Errorf("%s:\n%s\n%v", page, text, err)
			}
		}
	}
	if examples < 10 {
		t.Errorf("only %d examples were found", examples)
	}
}
