package config_test

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	named = "name: lab\n"
	// oneNode ends inside cp1, after line 4.
	oneNode = named + "nodes:\n  cp1:\n    address: 192.0.2.11\n"
	someKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB"
)

// wantFaults checks that text has exactly the faults given as "line:column words".
func wantFaults(t *testing.T, text string, want ...string) {
	t.Helper()
	_, err := config.Parse("cluster.yaml", []byte(text))
	faults, _ := errors.AsType[config.Faults](err)
	if len(faults) != len(want) {
		t.Fatalf("want %q, got:\n%v", want, err)
	}
	for i, fault := range faults {
		place, words, _ := strings.Cut(want[i], " ")
		if fmt.Sprintf("%d:%d", fault.Line, fault.Column) != place || !strings.Contains(fault.Message, words) {
			t.Errorf("want %s, got %s", want[i], fault)
		}
	}
}

func TestEachFaultIsReportedOnceWhereItStands(t *testing.T) {
	tests := []struct{ name, text, want string }{
		{"empty", "# nothing\n", "1:1 is empty"},
		{"not a map", "- a\n", "1:1 must be a map"},
		{"no name", "nodes: {}\n", "1:1 has no name"},
		{"bad name", "name: my lab\n", "1:7 not a valid cluster name"},
		{"name as a list", "name: [a]\n", "1:7 must be one value, but is a list"},
		{"misspelt name", "nmae: lab\n", `1:1 did you mean "name"?`},
		{"other version", named + "apiVersion: keelson/v2\n", `2:13 "keelson/v1"`},
		{"other kind", named + "kind: Pod\n", "2:7 expected Cluster"},
		{"wrong case", named + "network:\n  podCidr: 10.0.0.0/16\n", `3:3 did you mean "podCIDR"?`},
		{"nothing like it", oneNode + "    frobnicate: 1\n", "5:5 expected one of address, roles"},
		{"outdented", oneNode + "labels: {}\n", "5:1 indent it under a node"},
		{"no space", named + "nodes:\n  cp1: {address:192.0.2.1}\n", "3:9 space after the colon"},
		{"repeated field", named + "name: lab\n", "2:1 already on line 1"},
		{"repeated node", oneNode + "  cp1: {}\n", "5:3 already on line 3"},
		{"repeated in kubelet config", oneNode + "    kubelet: {config: {port: 1, port: 2}}\n", "5:33 repeated"},
		{"nodes as a list", named + "nodes: [a]\n", "2:8 must be a map"},
		{"roles as text", oneNode + "    roles: worker\n", "5:12 a list such as [worker]"},
		{"empty item", oneNode + "    roles: [etcd, ~]\n", "5:19 is empty"},
		{"not a switch", named + "network: {kubeProxy: 2}\n", "2:22 true or false"},
		{"firewall as a map", named + "network: {firewall: {enabled: false}}\n", "2:21 true or false"},
		{"tag", "name: !env NAME\n", "1:7 the tag !env"},
		{"template", named + "defaults:\n  labels: {{ labels }}\n", "3:12 templates"},
		{"merge of text", oneNode + "    <<: base\n", "5:9 merges maps"},
		{"octal", oneNode + "    kubelet: {config: {maxPods: 010}}\n", "5:33 ambiguous"},
		{"two documents", named + "---\n" + named, "2:1 second YAML document"},

		{"image", named + "image: \"a\\nb\"\n", "2:8 on one line"},
		{"short trial", oneNode + "    upgrade: {trialTimeout: 5s}\n", "5:29 at least 30s"},
		{"no trial", oneNode + "    upgrade: {trialTimeout: 0s}\n", "5:29 a length of time"},
		{"trial without a unit", oneNode + "    upgrade: {trialTimeout: 600}\n", "5:29 a length of time"},
		{"wipe of any disk", oneNode + "    install: {wipe: true}\n", "5:21 would erase whichever disk"},
		{"encryption", oneNode + "    encryption: true\n", "5:17 cannot be"},
		{"volume without a disk", oneNode + "    volumes: {data: {}}\n", "5:15 names no disk"},
		{"volume name", oneNode + "    volumes: {../x: {disk: {serial: a}}}\n", "5:15 not a valid volume name"},
		{"wipe within disk", oneNode + "    install: {disk: {wipe: true}}\n", "5:22 goes beside"},
		{"disk size", oneNode + "    install: {disk: {size: 480}}\n", "5:28 write a size such as 480GB"},
		{"disk path", oneNode + "    install: {disk: {path: /dev/disk/by-id/x}}\n", "5:28 choose by serial"},
		{"disk range", oneNode + "    install: {disk: {maxSize: 1GB, minSize: 2GB}}\n", "5:31 swap them"},

		{"tab", named + "nodes:\n\tcp1: {}\n", "3:1 with a tab"},
		{"ragged", oneNode + "    labels: {}\n   roles: [etcd]\n    taints: {}\n", "6:4 indentation"},
		{"too far in", oneNode + "      roles: [etcd]\n", "5:7 indentation"},
		{"open list", oneNode + "    roles: [etcd\n    labels: {}\n", "5:5 list is not closed"},
		{"open quote", named + "endpoint: \"a\nnodes: {}\n", "2:1 quotation is not closed"},
		{"no colon", named + "nodes\nkind: Cluster\n", `2:1 "key: value"`},
		{"no anchor", oneNode + "    labels: *base\n", "5:5 no anchor"},
		{"conflict", named + "<<<<<<< ours\nkind: a\n=======\nkind: b\n>>>>>>> theirs\n", "2:1 merge conflict"},
		{"fence", "```yaml\n" + named + "```\n", "1:1 Markdown fence"},
		{"no-break space", "kind:\u00a0Cluster\n" + named, "1:1 no-break spaces"},
		{"comment in JSON", "{\n  // lab\n  \"name\": \"lab\",\n  \"nodes\": {}\n}\n", "2:1 comments start with"},
		{"Latin-1", named + "# caf\xe9\n", "2:6 save it as UTF-8"},
		{"UTF-16 without a mark", "n\x00a\x00", "1:2 save it as UTF-8"},
		{"control character", named + "# \x1b\n", "2:3 U+001B"},

		{"not a range", named + "network: {podCIDR: 10.42.0.0}\n", "2:20 a range such as"},
		{"host bits", named + "network: {podCIDR: 10.42.0.1/16}\n", "2:20 did you mean 10.42.0.0/16?"},
		{"small pod range", named + "network: {podCIDR: 10.42.0.0/25}\n", "2:20 from /8 to /24"},
		{"small service range", named + "network: {serviceCIDR: 10.43.0.0/29}\n", "2:24 from /8 to /28"},
		{"loopback range", named + "network: {podCIDR: 127.0.0.0/16}\n", "2:20 loopback"},
		{"one family twice", named + "network:\n  podCIDR: 10.1.0.0/16,10.2.0.0/16\n", "3:12 one IPv4 and one IPv6"},
		{"families differ", named + "network:\n  podCIDR: fd00::/56\n", "3:12 IP families"},
		{"overlap", named + "network:\n  podCIDR: 10.0.0.0/16\n  serviceCIDR: 10.0.8.0/24\n", "4:16 overlaps network.podCIDR 10.0.0.0/16"},
		{"overlap with a default", named + "network:\n  podCIDR: 10.0.0.0/8\n", "3:12 overlaps"},
		{"subnet overlaps", named + "network:\n  nodeSubnets: [192.0.2.0/24, 10.43.1.0/24]\n", "3:31 overlaps network.serviceCIDR"},
		{"cni", named + "network: {cni: hostgw}\n", `2:16 did you mean "host-gw"?`},
		{"tunnel", named + "network: {tunnel: off}\n", "2:19 disabled, agent, cluster"},
		{"vip with a length", named + "network: {vip: 192.0.2.10/24}\n", "2:16 must be an IP address"},
		{"multicast vip", named + "network: {vip: 224.0.0.1}\n", "2:16 a free unicast address"},
		{"link-local vip", named + "network: {vip: \"fe80::1\"}\n", "2:16 a free unicast address"},
		{"vip among the pods", named + "network: {vip: 10.42.0.9}\n", "2:16 inside network.podCIDR"},
		{"vip is a node", oneNode + "network: {vip: 192.0.2.11}\n", "4:14 also network.vip"},
		{"vip is on a link", oneNode + "    links: {a: {match: {driver: x}, addresses: [192.0.2.9/24]}}\nnetwork: {vip: 192.0.2.9}\n", "5:49 also network.vip"},
		{"vip is the router", oneNode + "    links: {a: {match: {driver: x}, gateway: 192.0.2.9}}\nnetwork: {vip: 192.0.2.9}\n", "5:46 also network.vip"},
		{"endpoint URL", named + "endpoint: https://a:6443\n", "2:11 is a URL"},
		{"endpoint port", named + "endpoint: a:70000\n", "2:11 no valid port"},

		{"one address twice", oneNode + "  cp2: {address: \"::ffff:192.0.2.11\"}\n", "5:18 cp1 and cp2 have the same address"},
		{"one host twice", named + "nodes:\n  b: {address: h.example}\n  a: {address: H.example.}\n", "4:16 b and a have the same"},
		{"among the pods", oneNode + "  cp2: {address: 10.42.0.5}\n", "5:18 inside network.podCIDR"},
		{"among the Services", oneNode + "  cp2: {address: 10.43.0.5}\n", "5:18 inside network.serviceCIDR"},
		{"not an IP", oneNode + "  cp2: {address: 192.0.2.300}\n", "5:18 not a valid IP"},
		{"with a length", oneNode + "  cp2: {address: 192.0.2.3/24}\n", "5:18 write 192.0.2.3"},
		{"with a port", oneNode + "  cp2: {address: \"192.0.2.3:22\"}\n", "5:18 has a port"},
		{"unspecified", oneNode + "  cp2: {address: 0.0.0.0}\n", "5:18 unicast"},
		{"server without address", oneNode + "  cp2:\n", "5:3 cp2 has no address"},
		{"default address", named + "defaults: {address: a}\n", "2:12 every node the same"},
		{"node name", oneNode + "  W_1: {roles: [worker]}\n", "5:3 not a valid node name"},
		{"IP as a name", oneNode + "  192.0.2.9: {roles: [worker]}\n", "5:3 cannot name a node"},

		{"misspelt role", oneNode + "    roles: [ectd, worker]\n", `5:13 did you mean "etcd"?`},
		{"role twice", oneNode + "    roles: [etcd, etcd]\n", "5:19 repeated"},
		{"no role", oneNode + "    roles: []\n", "5:12 is empty"},
		{"roles commented out", oneNode + "    roles:\n    # - worker\n", "5:5 is empty"},
		{"no etcd", oneNode + "    roles: [control-plane]\n", "2:1 no node has the etcd role"},
		{"label key", oneNode + "    labels: {a/b/c: d}\n", "5:14 not a valid key"},
		{"label value", oneNode + "    labels: {a: b c}\n", `5:17 labels.a of node cp1 cannot be "b c"`},
		{"taint effect", oneNode + "    taints: {a: \"b:NoSchedul\"}\n", `5:17 did you mean "NoSchedule"?`},
		{"sysctl name", oneNode + "    sysctls: {../etc/x: 1}\n", "5:15 not a valid name"},
		{"sysctl value", oneNode + "    sysctls:\n      vm.swappiness:\n", "6:7 needs a value"},
		{"dashes", oneNode + "    etcd: {args: {--name: a}}\n", `5:19 write "name"`},
		{"flag with its value", oneNode + "    etcd: {args: {a=b}}\n", "5:19 not a valid flag"},
		{"nameserver", oneNode + "    nameservers: [dns.example]\n", "5:19 an IP address"},
		{"in the defaults", oneNode + "  cp2: {address: b}\ndefaults: {labels: {a: \"?\"}}\n", "6:24 defaults.labels.a"},

		{"no admin", named + "trust:\n  people:\n    ci: {role: signer, key: " + someKey + "}\n", "3:3 no admin"},
		{"access", named + "trust:\n  people:\n    a: {role: root, key: " + someKey + "}\n", "4:15 admin, signer"},
		{"no key", named + "trust:\n  people:\n    a: {role: admin}\n", "4:5 not a public key"},
		{"one key twice", named + "trust:\n  people:\n    a: &a {role: admin, key: " + someKey + "}\n    b: *a\n", "4:30 same key"},
		{"private key", named + "trust: {imageKeys: [BEGIN OPENSSH PRIVATE KEY]}\n", "2:21 this is a private key"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) { wantFaults(t, test.text, test.want) })
	}
}

func TestAllFaultsComeAtOnce(t *testing.T) {
	_, err := config.Parse("cluster.yaml", []byte(`name: lab
network:
  podCIDR: 10.0.0.0/8
nodes:
  cp1:
    adress: 192.0.2.11
  cp2:
    address: 192.0.2.12
    labels: [a]
  cp3:
    address: 192.0.2.12
    address: 192.0.2.13
`))
	want := `cluster.yaml:3:12: network.serviceCIDR 10.43.0.0/16 overlaps network.podCIDR 10.0.0.0/8; choose ranges that are apart
cluster.yaml:6:5: unknown field "adress" in node cp1; did you mean "address"?
cluster.yaml:9:13: labels of node cp2 must be a map of "key: value" lines, but is a list
cluster.yaml:11:14: nodes cp2 and cp3 have the same address, 192.0.2.12; give each its own
cluster.yaml:12:5: "address" is repeated in node cp3: it is already on line 11; keep one of them`
	if err == nil || err.Error() != want {
		t.Errorf("got:\n%v\nwant:\n%s", err, want)
	}
}

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

// bomb has levels that each use the one before nine times.
func bomb(open, end string) string {
	text := named + "x-0: &a0 {k: v}\n"
	for i := 1; i < 25; i++ {
		text += fmt.Sprintf("x-%d: &a%d %s%s%s\n", i, i, open, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9), end)
	}
	return text
}

func TestLimitsHoldInBoundedMemory(t *testing.T) {
	var manyNodes strings.Builder
	for i := range 100 {
		fmt.Fprintf(&manyNodes, "  n%d: {address: h%d}\n", i, i)
	}
	tests := []struct{ name, text, want string }{
		{"large", named + strings.Repeat("#", config.MaxSize), "larger than 4 MiB"},
		{"deep", named + "x-a: " + nested(config.MaxDepth), "more than 64 deep"},
		{"very deep", named + "x-a: " + nested(1<<20), "more than 64 deep"},
		{"very deep blocks", strings.Repeat("- ", 50_000), "more than 64 deep"},
		{"deep by an alias", named + "x-a: &a " + nested(config.MaxDepth-1) + "\nx-b: [*a]", "more than 64 deep"},
		{"aliases", bomb("[", "]"), "aliases expand"},
		{"merges", bomb("{<<: [", "]}"), "aliases expand"},
		{"long text", named + "x-a: &a " + strings.Repeat("a", 1<<20) + "\nx-b: [*a, *a, *a, *a]", "aliases expand"},
		{"cycle", named + "defaults: &a {<<: *a}\n", "for ever"},
		{"defaults", named + "defaults: {etcd: {args: {a: " + strings.Repeat("a", 1<<20) + "}}}\nnodes:\n" + manyNodes.String(), "repeated for 100 nodes"},
		{"faults", named + strings.Repeat("a: b\n", 5000), "more faults"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, err := config.Parse("cluster.yaml", []byte(test.text))
			runtime.ReadMemStats(&after)
			if err == nil || !strings.Contains(err.Error(), test.want) {
				t.Errorf("want %q, got %.300v", test.want, err)
			}
			if used := (after.TotalAlloc - before.TotalAlloc) >> 20; used > 64 {
				t.Errorf("allocated %d MiB", used)
			}
		})
	}
}

func TestFilesAtTheLimitsAreRead(t *testing.T) {
	wantFaults(t, named+strings.Repeat("#", config.MaxSize-len(named)))
	wantFaults(t, named+"x-a: "+nested(config.MaxDepth-1))
}

func TestValidateNode(t *testing.T) {
	worker := config.Node{Roles: config.Roles{config.RoleWorker}}
	if err := config.ValidateNode("w1", config.DefaultNetwork(), worker); err != nil {
		t.Error(err)
	}
	err := config.ValidateNode("W1", config.Network{}, config.Node{Kubelet: config.Kubelet{Config: []byte("[]")}})
	for _, want := range []string{"node name", "network.cni", "network.podCIDR", "roles of node W1 is empty", "KubeletConfiguration"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q in: %v", want, err)
		}
	}
}
