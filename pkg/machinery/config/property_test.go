package config_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// words are valid as names and values, and most are something else to YAML.
var words = rapid.SampledFrom([]string{"a", "b", "no", "null", "true", "1.10", "010", "1e3", "0x1f", "2024-01-02"})

func drawMap(t *rapid.T, keys, values *rapid.Generator[string]) map[string]string {
	return rapid.MapOfN(keys, values, 0, 2).Draw(t, "map")
}

func drawJSON(t *rapid.T, depth int) json.RawMessage {
	object := map[string]json.RawMessage{}
	for _, key := range rapid.SliceOfN(words, 1, 3).Draw(t, "keys") {
		object[key] = json.RawMessage(rapid.SampledFrom([]string{`1`, `1.50`, `"1"`, `true`, `"no"`, `null`, `[1,"a"]`, `{}`, `"a: b"`}).Draw(t, "value"))
		if depth > 0 && rapid.Bool().Draw(t, "nest") {
			object[key] = drawJSON(t, depth-1)
		}
	}
	return must(json.Marshal(object))
}

func drawComponents(t *rapid.T, n *config.Node) {
	n.KernelModules = map[string]config.KernelModule{rapid.SampledFrom([]string{"no", "nbd"}).Draw(t, "module"): {Parameters: drawMap(t, words, words)}}
	n.StaticPods = map[string]json.RawMessage{"no": fmt.Appendf(nil, `{"spec":{"containers":[{"image":%q,"name":"a"}]}}`, words.Draw(t, "image"))}
	n.Containerd.Runtimes = map[string]config.Runtime{"null": {Type: "io.containerd.kata.v2", Options: drawJSON(t, 1), CgroupWritable: rapid.Ptr(rapid.Bool(), true).Draw(t, "writable")}}
	n.APIServer = config.APIServer{
		Files: drawMap(t, rapid.SampledFrom([]string{"a.yaml", "b.json"}), rapid.StringMatching(`[ -~\n]{0,12}`)),
		OIDC: []config.OIDCIssuer{{
			Issuer: "https://login.example.com", Audiences: []string{words.Draw(t, "audience")}, CA: someCA(),
			UsernamePrefix: rapid.Ptr(rapid.SampledFrom([]string{"", "a:"}), true).Draw(t, "prefix"),
		}},
		AuditPolicy: config.AuditPolicy{Rules: []config.AuditRule{{Level: config.AuditNone, Namespaces: []string{""}, Resources: []config.AuditResources{{}}}}},
	}
}

func drawSettings(t *rapid.T) config.Node {
	n := config.Node{
		Labels:  drawMap(t, words, words),
		Taints:  drawMap(t, words, rapid.SampledFrom([]string{"NoExecute", "a:NoSchedule"})),
		Sysctls: drawMap(t, rapid.SampledFrom([]string{"vm.a", "net.b.c"}), words),
		Etcd:    config.Component{Args: drawMap(t, rapid.SampledFrom([]string{"v", "name"}), rapid.StringMatching(`[ -~é]{0,12}`))},
	}
	if rapid.Bool().Draw(t, "more") {
		n.Roles = config.Roles{config.RoleWorker, config.RoleEtcd}
		n.Nameservers = []netip.Addr{netip.MustParseAddr(rapid.SampledFrom([]string{"192.0.2.1", "2001:db8::"}).Draw(t, "nameserver"))}
		n.Kubelet.Config = must(json.Marshal(map[string]json.RawMessage{"logging": drawJSON(t, 2)}))
		drawComponents(t, &n)
	}
	// Merging turns empty maps into absent ones, as parsing does.
	return config.Merge(config.Node{}, n)
}

func drawCluster(t *rapid.T) *config.Cluster {
	c := &config.Cluster{APIVersion: config.APIVersion, Kind: config.Kind, Name: words.Draw(t, "name"), Network: config.DefaultNetwork(), Defaults: drawSettings(t), Nodes: map[string]config.Node{}}
	c.Network.KubeProxy, c.Network.TunnelEtcd = rapid.Bool().Draw(t, "proxy"), rapid.Bool().Draw(t, "tunnel")
	c.Network.Firewall = rapid.Ptr(rapid.Bool(), true).Draw(t, "firewall")
	if rapid.Bool().Draw(t, "backup") {
		c.Backup = config.Backup{
			Schedule: rapid.SampledFrom([]string{"", "off", "@every 90m", "*/5 * * * *"}).Draw(t, "schedule"),
			Keep:     rapid.Ptr(rapid.IntRange(1, 99), true).Draw(t, "keep"), Local: rapid.Ptr(rapid.Bool(), true).Draw(t, "local"),
			MaxAge: config.Duration(rapid.IntRange(0, 999).Draw(t, "age")) * config.Duration(time.Minute),
			S3:     config.S3{Bucket: "abc", Prefix: words.Draw(t, "prefix"), PathStyle: rapid.Ptr(rapid.Bool(), true).Draw(t, "style"), CA: someCA()},
		}
		c.Upkeep.CertificateLifetime = config.Duration(time.Hour)
	}
	for i, name := range rapid.SliceOfN(words, 1, 4).Draw(t, "nodes") {
		c.Nodes[name] = config.Merge(drawSettings(t), config.Node{Address: fmt.Sprintf("192.0.2.%d", i+1)})
	}
	return c
}

func TestMergingTwiceChangesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		defaults := drawSettings(t)
		once := config.Merge(defaults, drawSettings(t))
		same(t, asJSON(once), asJSON(config.Merge(defaults, once)))
	})
}

func TestWhatIsWrittenReadsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := drawCluster(t)
		got := parse(t, string(must(config.Marshal(c))))
		same(t, asJSON(c.Network), asJSON(got.Network))
		same(t, asJSON(c.Backup)+asJSON(c.Upkeep), asJSON(got.Backup)+asJSON(got.Upkeep))
		for name, own := range c.Nodes {
			want := config.Merge(c.Defaults, own)
			want.Roles = got.Nodes[name].Roles
			same(t, asJSON(want), asJSON(got.Nodes[name]))
			if err := config.ValidateNode(name, got.Network, got.Nodes[name]); err != nil {
				t.Fatalf("a node would refuse what the parser accepts: %v", err)
			}
		}
		same(t, asJSON(got), asJSON(parse(t, string(must(config.Marshal(got))))))
		same(t, asJSON(got), asJSON(parse(t, asJSON(got))))
	})
}

func TestEditsKeepEverythingElse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const comment = "# Keep me.\n"
		c := drawCluster(t)
		text := asJSON(c)
		if rapid.Bool().Draw(t, "yaml") {
			text = comment + strings.Replace(string(must(config.Marshal(c))), "\nnodes:\n", "\n\nnodes:  "+comment, 1) + comment
		}
		want := parse(t, text)
		name := rapid.SampledFrom(slices.Sorted(maps.Keys(c.Nodes))).Draw(t, "node")
		address := rapid.SampledFrom([]string{"host", "2001:db8::", "no"}).Draw(t, "address")

		got := must(config.SetAddress([]byte(text), name, address))
		want.Nodes[name] = config.Merge(want.Nodes[name], config.Node{Address: address})
		same(t, asJSON(want), asJSON(parse(t, string(got))))

		added := must(config.AddNode(got, "new", config.Merge(drawSettings(t), config.Node{Address: "new"})))
		same(t, asJSON(want), asJSON(parse(t, string(must(config.RemoveNode(added, "new"))))))

		got = must(config.RemoveNode(got, name))
		delete(want.Nodes, name)
		same(t, asJSON(want), asJSON(parse(t, string(got))))
		if strings.Count(string(got), comment) != strings.Count(text, comment) {
			t.Fatalf("a comment was lost:\n%s", got)
		}
	})
}

// damage makes a few slips of the kinds that matter to YAML.
func damage(t *rapid.T, text string) string {
	slips := rapid.SampledFrom([]string{"", " ", "\t", "\n", "\r", ":", ": ", "- ", "[", "]", "{", "}", ",", `"`, "'", "#", "&a ", "*a", "<<: ", "? ", "|", "!", "~", "---\n", "\u2028", "\xff"})
	for range rapid.IntRange(1, 3).Draw(t, "slips") {
		// Rapid favours small numbers, and the nodes are at the end.
		at := len(text) - rapid.IntRange(0, len(text)).Draw(t, "at")
		text = text[:at] + slips.Draw(t, "slip") + text[min(at+rapid.IntRange(0, 8).Draw(t, "cut"), len(text)):]
	}
	return text
}

func TestDamagedFilesGetPlainFaults(t *testing.T) {
	clean := sample()
	rapid.Check(t, func(t *rapid.T) {
		text := damage(t, clean)
		c, err := config.Parse("cluster.yaml", []byte(text))
		faults, _ := errors.AsType[config.Faults](err)
		if (c == nil) != (len(faults) > 0) {
			t.Fatalf("neither a cluster nor faults: %v", err)
		}
		for _, fault := range faults {
			if fault.Line < 1 || fault.Column < 1 || strings.Contains(fault.Message, "yaml:") || strings.ContainsAny(fault.Message, "\r\n") {
				t.Fatalf("not a plain fault: %#v", fault)
			}
		}
		edited, err := config.RemoveNode([]byte(text), "w1")
		if c != nil && err == nil {
			delete(c.Nodes, "w1")
			same(t, asJSON(c), asJSON(parse(t, string(edited))))
		}
	})
}
