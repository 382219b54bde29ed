package tunnel

import (
	"bytes"
	"io"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

func sampleView(self string, mode config.TunnelMode) view {
	hostPod := runningPod("w1", "192.168.0.2", 1)
	hostPod.Spec.HostNetwork = true
	hostPod.Spec.Containers = []corev1.Container{{Ports: []corev1.ContainerPort{{ContainerPort: 8443}, {ContainerPort: 53, Protocol: corev1.ProtocolUDP}}}}
	network := config.DefaultNetwork()
	network.Tunnel = mode
	return view{
		self: self, network: network, kubeletPort: 10250,
		servers: []resources.Server{
			{Name: "cp2", Address: netip.MustParseAddr("192.0.2.2"), Roles: config.AllRoles()},
			{Name: "etcd1", Address: netip.MustParseAddr("192.0.2.3"), Roles: config.Roles{config.RoleEtcd}},
		},
		records: map[string]resources.Record{"w1": {Addresses: []netip.Addr{netip.MustParseAddr("192.168.0.2")}}, "w2": {}, "gone": {Removed: true}},
		tunnels: map[string]bool{"w1": true, "cp2": true},
		pods: map[string]pod{
			"on-w1": keepPod(runningPod("w1", "10.42.1.5", 1)), "on-w2": keepPod(runningPod("w2", "10.42.2.5", 1)),
			"on-cp2": keepPod(runningPod("cp2", "10.42.3.5", 1)), "v6": keepPod(runningPod("w1", "fd42::5", 1)), "host": keepPod(hostPod),
		},
	}
}

// describe ends a tentative way with a question mark.
func describe(w way) string {
	text := strings.Join(w.hosts, ",")
	if w.node != "" {
		text = "via " + w.node
	} else if w.refusal != "" {
		text = "no"
	}
	if w.tentative {
		text += "?"
	}
	return text
}

type wayCase struct{ target, disabled, agent, cluster string }

func checkWays(t *testing.T, self string, choose func(view, target) way, cases []wayCase) {
	for _, tc := range cases {
		to, err := readRequest(strings.NewReader("CONNECT " + tc.target + " HTTP/1.1\r\n\r\n"))
		if err != nil {
			t.Fatal(err)
		}
		for mode, want := range map[config.TunnelMode]string{config.TunnelDisabled: tc.disabled, config.TunnelAgent: tc.agent, config.TunnelCluster: tc.cluster} {
			if got := describe(choose(sampleView(self, mode), to)); got != want {
				t.Errorf("%s in mode %s: %s, want %s", tc.target, mode, got, want)
			}
		}
	}
}

func TestRoute(t *testing.T) {
	checkWays(t, "cp1", view.route, []wayCase{
		{"cp1:10250", loopback, loopback, loopback},
		{"cp2:10250", "192.0.2.2", "192.0.2.2", "192.0.2.2"},
		{"w1:10250", "192.168.0.2", "via w1", "via w1"},
		{"w2:10250", "w2", "no?", "no?"},
		{"gone:10250", "no", "no", "no"},
		{"hook.example:443", "hook.example", "hook.example", "hook.example"},
		{"10.42.1.5:443", "10.42.1.5", "10.42.1.5", "via w1"},
		{"[fd42::5]:443", "fd42::5", "fd42::5", "via w1"},
		{"10.42.2.5:443", "10.42.2.5", "10.42.2.5", "no?"},
		{"10.42.3.5:443", "10.42.3.5", "10.42.3.5", "10.42.3.5"},
		{"10.42.9.9:443", "10.42.9.9", "10.42.9.9", "10.42.9.9?"},
		{"192.168.0.2:8443", "192.168.0.2", "192.168.0.2", "via w1"},
		{"192.168.0.2:53", "192.168.0.2", "192.168.0.2", "192.168.0.2"},
	})
}

func TestNodeServesOnlyItsOwn(t *testing.T) {
	checkWays(t, "w1", view.serve, []wayCase{
		{"w1:9345", loopback, loopback, loopback},
		{"w1:10250", "no", loopback, loopback},
		{"w1:2379", "no", "no?", "no?"},
		{"w2:10250", "no", "no", "no"},
		{"localhost:6444", "no", "no", "no"},
		{"127.0.0.1:6444", "no", "no", "no?"},
		{"10.42.1.5:443", "no", "no", "10.42.1.5"},
		{"10.42.2.5:443", "no", "no", "no?"},
		{"192.168.0.2:8443", "no", "no", "192.168.0.2"},
		{"192.168.0.2:10256", "no", "no", "no?"},
	})
}

func TestRelayIsTheSameInEveryMode(t *testing.T) {
	checkWays(t, "cp1", func(v view, to target) way { return v.relay(to.host) }, []wayCase{
		{"cp1:9345", loopback, loopback, loopback},
		{"w1:9345", "via w1", "via w1", "via w1"},
		{"etcd1:9345", "192.0.2.3", "192.0.2.3", "192.0.2.3"},
		{"w2:9345", "no", "no", "no"},
		{"192.0.2.9:9345", "no", "no", "no"},
	})
}

// A request that is accepted is passed on as it was, and what follows it stays unread.
func TestRequestSurvivesBeingPassedOn(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		line := rapid.OneOf(rapid.String(), rapid.StringMatching(`CONNECT (\[[a-f0-9:%]*\]|[a-z0-9.\r ]*):[0-9]{0,6} HTTP/1\.1`)).Draw(t, "line")
		to, err := readRequest(strings.NewReader(line + "\r\n\r\n"))
		if err != nil {
			return
		}
		var sent bytes.Buffer
		reply := strings.NewReader("HTTP/1.1 200 OK\r\n\r\nrest")
		if err := request(struct {
			io.Reader
			io.Writer
		}{reply, &sent}, to); err != nil || reply.Len() != len("rest") {
			t.Fatalf("error %v, with %d bytes left", err, reply.Len())
		}
		if again, err := readRequest(&sent); err != nil || again != to || sent.Len() > 0 {
			t.Fatalf("%+v became %+v, %v", to, again, err)
		}
	})
}
