package config_test

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// failer is what testing.T and rapid.T share.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func parse(t failer, text string) *config.Cluster {
	t.Helper()
	c, err := config.Parse("cluster.yaml", []byte(text))
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, text)
	}
	return c
}

func asJSON[T any](value T) string { return string(must(json.MarshalIndent(value, "", "  "))) + "\n" }

func same(t failer, want, got string) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("-want +got:\n%s", diff)
	}
}

func sample() string { return string(must(os.ReadFile("testdata/v1/cluster.yaml"))) }

func utf16(order unicode.Endianness, text string) string {
	return must(unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text))
}

func crlf(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }

// The files under testdata/v1 stand for those that people have. Never change them.
func TestFormatVersion1StaysReadable(t *testing.T) {
	same(t, string(must(os.ReadFile("testdata/v1/cluster.json"))), asJSON(must(config.Load("testdata/v1/cluster.yaml"))))
}

func TestTheFileAsPeopleSaveIt(t *testing.T) {
	clean := sample()
	want := asJSON(parse(t, clean))
	for name, text := range map[string]string{
		"CRLF":             crlf(clean),
		"CR":               strings.ReplaceAll(clean, "\n", "\r"),
		"BOM":              "\ufeff" + clean,
		"UTF-16LE":         utf16(unicode.LittleEndian, crlf(clean)),
		"UTF-16BE":         utf16(unicode.BigEndian, clean),
		"document markers": "---\n" + clean + "...\n",
		"trailing marker":  clean + "---\n",
		"no last newline":  strings.TrimSpace(clean),
		"trailing blanks":  strings.ReplaceAll(clean, "\n", "  \n"),
		"no header":        strings.Replace(clean, "apiVersion: keelson/v1\nkind: Cluster\n", "", 1),
		"JSON":             want,
		"JSON with tabs":   strings.ReplaceAll(want, "  ", "\t"),
		"JSON from PHP":    strings.ReplaceAll(want, "/", `\/`),
		"compact JSON":     string(must(json.Marshal(parse(t, clean)))),
	} {
		t.Run(name, func(t *testing.T) { same(t, want, asJSON(parse(t, text))) })
	}
}

func TestDefaults(t *testing.T) {
	c := parse(t, oneNode)
	same(t, `{"podCIDR":"10.42.0.0/16","serviceCIDR":"10.43.0.0/16","cni":"vxlan","kubeProxy":true,"tunnel":"agent"}`, string(must(json.Marshal(c.Network))))
	same(t, "keelson/v1 Cluster etcd,control-plane,worker", c.APIVersion+" "+c.Kind+" "+c.Nodes["cp1"].Roles.String())
}

func TestClustersThatAreNotFinishedAreValid(t *testing.T) {
	for _, text := range []string{named, named + "nodes:\n", named + "nodes: {}\nnetwork:\n", oneNode + "    roles: [etcd]\n  w1: {roles: [worker]}\n"} {
		if parse(t, text).Nodes == nil {
			t.Errorf("no map of nodes for %q", text)
		}
	}
}

func TestTextStaysAsTyped(t *testing.T) {
	c := parse(t, "name: 007\nnodes:\n  101:\n    address: a\n    labels: {a: 1.10, b: 010, c: no, d: 1e3, e: 2024-01-02, f: 0x1F, g: , 7: True}\n")
	same(t, "007", c.Name)
	same(t, `{"7":"True","a":"1.10","b":"010","c":"no","d":"1e3","e":"2024-01-02","f":"0x1F","g":""}`, string(must(json.Marshal(c.Nodes["101"].Labels))))
}

func TestAnchorsAndMergeKeys(t *testing.T) {
	shared := parse(t, named+`x-a: &a {roles: &r [worker, etcd], labels: {from: a}}
x-b: &b {labels: {from: b}, taints: {t: NoSchedule}}
nodes:
  n1: {<<: [*a, *b], address: n1}
  n2: {labels: {own: x}, <<: *a, address: n2}
  n3: {roles: *r, address: n3}
`)
	spelled := parse(t, named+`nodes:
  n1: {address: n1, roles: [etcd, worker], labels: {from: a}, taints: {t: NoSchedule}}
  n2: {address: n2, roles: [etcd, worker], labels: {own: x}}
  n3: {address: n3, roles: [etcd, worker]}
`)
	same(t, asJSON(spelled), asJSON(shared))
}

func TestMapsMergeAndListsReplace(t *testing.T) {
	c := parse(t, named+`defaults:
  roles: [worker]
  labels: {a: default, b: default}
  nameservers: [192.0.2.1, 192.0.2.2]
  kubelet: {config: {clusterDNS: [a, b], featureGates: {a: true, b: true}}}
nodes:
  own:
    address: a
    roles: [etcd]
    labels: {b: own}
    nameservers: []
    kubelet: {config: {clusterDNS: [c], featureGates: {b: false}}}
`)
	same(t, `{"address":"a","roles":["etcd"],"labels":{"a":"default","b":"own"},"nameservers":[],"kubelet":{"config":{"clusterDNS":["c"],"featureGates":{"a":true,"b":false}}}}`, string(must(json.Marshal(c.Nodes["own"]))))
	same(t, "default", c.Defaults.Labels["b"])
	if again := parse(t, asJSON(c)).Nodes["own"].Nameservers; len(again) > 0 {
		t.Errorf("read back from JSON, the node has the default nameservers %v", again)
	}
}

func TestMarshalIsTidy(t *testing.T) {
	c := &config.Cluster{Name: "lab"}
	same(t, "apiVersion: keelson/v1\nkind: Cluster\nname: lab\nnodes: {}\n", string(must(config.Marshal(c))))
	c.Network = config.DefaultNetwork()
	c.Network.KubeProxy = false
	c.Nodes = map[string]config.Node{"cp1": {Address: "192.0.2.11", Roles: config.AllRoles(), Labels: map[string]string{"a": "no", "b": "1.10"}}}
	same(t, `apiVersion: keelson/v1
kind: Cluster
name: lab
network:
  podCIDR: 10.42.0.0/16
  serviceCIDR: 10.43.0.0/16
  cni: vxlan
  kubeProxy: false
  tunnel: agent
nodes:
  cp1:
    address: 192.0.2.11
    roles: [etcd, control-plane, worker]
    labels:
      a: "no"
      b: "1.10"
`, string(must(config.Marshal(c))))
}

func TestLoadSaysWhyItCannotRead(t *testing.T) {
	dir := t.TempDir()
	if _, err := config.Load(filepath.Join(dir, "cluster.yaml")); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "osctl init") {
		t.Errorf("a missing file: %v", err)
	}
	if _, err := config.Load(dir); err == nil || !regexp.MustCompile(`^cannot read .*directory`).MatchString(err.Error()) {
		t.Errorf("a folder: %v", err)
	}
}
