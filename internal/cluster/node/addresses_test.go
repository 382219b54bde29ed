package node

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func ips(list string) (out []netip.Addr) {
	for text := range strings.FieldsSeq(list) {
		out = append(out, netip.MustParseAddr(text))
	}
	return out
}

func nodeAt(address string) *corev1.Node {
	n := bare(nil)
	n.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeHostName, Address: "n1"}, {Type: corev1.NodeInternalIP, Address: address}}
	return n
}

func TestSightingsReachTheOtherNodes(t *testing.T) {
	n := nodeAt("192.168.1.2")
	for _, step := range []struct {
		what, seen, want string
		patched          bool
	}{
		{"at its own address", "192.168.1.2", "[192.168.1.2]", false},
		{"behind NAT", "192.0.2.7 192.168.1.2", "[192.0.2.7 192.168.1.2]", true},
		{"the same again", "192.0.2.7 192.168.1.2", "[192.0.2.7 192.168.1.2]", false},
		{"silent", "", "[192.0.2.7 192.168.1.2]", false},
		{"no longer behind NAT", "192.168.1.2", "[192.168.1.2]", true},
		{"behind another router", "192.0.2.8", "[192.0.2.8 192.168.1.2]", true},
	} {
		ops := sightingPatch(addressViewOf(n), "cp1", ips(step.seen))
		if len(ops) > 0 {
			n = must(applyJSON(n, must(json.Marshal(ops))))
		}
		if got := fmt.Sprint(sentFrom(map[string]addressView{"n1": addressViewOf(n), "cp1": {}})); got != step.want || (len(ops) > 0) != step.patched {
			t.Fatalf("%s: got %s after %v, want %s", step.what, got, ops, step.want)
		}
	}
	if got := fmt.Sprint(sentFrom(map[string]addressView{"n1": addressViewOf(n)})); got != "[192.168.1.2]" {
		t.Errorf("with cp1 gone: got %s", got)
	}
}

func TestAddressesFollowTheNodes(t *testing.T) {
	s := newAPIServer(t, nodeAt("192.0.2.11"))
	var set []func(func(*graph.Tx))
	controllers := []graph.Controller{addresses()}
	for _, kind := range (graph.Kinds{resources.Settings, resources.Credentials, resources.Balancer, resources.Addresses}) {
		source, do := graphtest.Source(kind)
		controllers, set = append(controllers, source), append(set, do)
	}
	g, _ := graphtest.Run(t, controllers...)
	configure := func(firewall bool) {
		set[0](func(tx *graph.Tx) {
			resources.Settings.Set(tx, document.Settings{
				Header: document.Header{Node: "n1"}, Network: config.Network{Firewall: &firewall}, Spec: config.Node{Roles: config.AllRoles()},
			})
		})
	}
	expect := func(want string) {
		t.Helper()
		graphtest.Await(t, g, want, func() bool { got, _ := Addresses.Get(g); return fmt.Sprint(got) == want })
	}
	configure(true)
	set[1](func(tx *graph.Tx) {
		resources.Credentials.SetID(tx, resources.Admin, resources.CredentialFiles{Kubeconfig: s.kubeconfig})
	})
	set[2](func(tx *graph.Tx) {
		resources.Balancer.SetID(tx, resources.APIServer, resources.BalancerStatus{Healthy: []string{"n1"}})
	})
	expect("[192.0.2.11]")
	set[3](func(tx *graph.Tx) {
		resources.Addresses.Set(tx, resources.AddressSet{All: ips("192.0.2.11 198.51.100.11")})
	})
	expect("[192.0.2.11 198.51.100.11]")
	configure(false)
	expect("[]")
}
