package loadbalancer

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// world is a cluster in which every write succeeds.
type world struct {
	view
	t     rapid.TB
	clock int64
}

func newWorld(t rapid.TB, pool ...string) *world {
	w := &world{t: t}
	w.setPool(pool...)
	w.inner = config.CIDRs{netip.MustParsePrefix("10.42.0.0/16"), netip.MustParsePrefix("10.43.0.0/16"), netip.MustParsePrefix("fd00:43::/112")}
	w.servedOn = func(s *corev1.Service, node string) bool {
		return s.Spec.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal || s.Labels["pod"] == node
	}
	for i, name := range []string{"cp1", "w1"} {
		w.nodes = append(w.nodes, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: corev1.NodeStatus{
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			Addresses: []corev1.NodeAddress{
				{Type: corev1.NodeInternalIP, Address: fmt.Sprint("192.0.2.", i+1)},
				{Type: corev1.NodeInternalIP, Address: fmt.Sprint("2001:db8::", i+1)},
			},
		}})
	}
	return w
}

func (w *world) setPool(pool ...string) { w.pool = config.LoadBalancerAddon{Pool: pool}.Ranges() }

func (w *world) add(name string, ports ...int32) *corev1.Service {
	w.clock++
	s := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, CreationTimestamp: metav1.Unix(w.clock, 0)},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol}},
	}
	for _, number := range ports {
		s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{Port: number, Protocol: corev1.ProtocolTCP})
	}
	w.services = append(w.services, s)
	return s
}

func (w *world) remove(s *corev1.Service) {
	w.services = slices.DeleteFunc(w.services, func(other *corev1.Service) bool { return other == s })
}

// pass reports whether it changed anything. It makes the writes that lands lets through.
func (w *world) pass(lands func() bool) (changed bool) {
	verdicts := w.plan()
	for _, s := range w.services {
		if next := status(s, verdicts[s]); !equality.Semantic.DeepEqual(next, s.Status) && lands() {
			s.Status, changed = next, true
		}
	}
	return changed
}

func (w *world) settle() {
	w.t.Helper()
	for range 4 {
		if !w.pass(func() bool { return true }) {
			return
		}
	}
	w.t.Fatalf("the statuses do not come to rest")
}

func (w *world) want(s *corev1.Service, words string) {
	w.t.Helper()
	w.settle()
	got := fmt.Sprint(addressesOf(s), " ", reasonOf(s))
	if len(s.Status.Conditions) > 0 {
		got += ": " + s.Status.Conditions[0].Message
	}
	if !strings.Contains(got, words) {
		w.t.Errorf("%s has %q, want %q", s.Name, got, words)
	}
}

const bothNodes = "[192.0.2.1 192.0.2.2] NodeAddresses"

func TestAPortOfTheNodesGoesToOneService(t *testing.T) {
	w := newWorld(t)
	old, web, late := w.add("old", 81), w.add("web", 80), w.add("late", 80, 443)
	udp, six, tls := w.add("udp", 80), w.add("six", 80), w.add("tls", 443)
	udp.Spec.Ports[0].Protocol, six.Spec.IPFamilies[0] = corev1.ProtocolUDP, corev1.IPv6Protocol
	w.want(late, "[] PortInUse: Port 80/TCP of the nodes is taken by the Service default/web")
	w.want(udp, bothNodes)
	w.want(tls, bothNodes)
	w.want(six, "[2001:db8::1 2001:db8::2]")

	old.Spec.Ports[0].Port = 80
	w.want(old, "[] PortInUse")
	w.want(web, bothNodes)
	w.remove(web)
	w.want(old, bothNodes)

	old.Spec.Ports[0].NodePort = 30080
	w.want(w.add("high", 30080), "is a NodePort of the Service default/old")
}

func TestTheNodesKeepTheirOwnPorts(t *testing.T) {
	w := newWorld(t)
	for _, node := range w.nodes {
		node.Status.DaemonEndpoints.KubeletEndpoint.Port = 11250
	}
	for _, number := range []int32{2379, 2380, 6443, 9345, 10250, 10256, 11250} {
		w.want(w.add(fmt.Sprint(number), 80, number), fmt.Sprintf("[] PortReserved: Port %d/TCP", number))
	}
	w.want(w.add("web", 80), bothNodes)
	if rule, _ := guardRule(); !strings.Contains(rule, `"10250/TCP"`) {
		t.Errorf("the guard misses the kubelet: %s", rule)
	}
	w.setPool("192.0.2.50")
	w.want(w.services[0], "[192.0.2.50]")
}

func (w *world) post(node int, addresses ...string) {
	for _, text := range addresses {
		w.nodes[node].Status.Addresses = append(w.nodes[node].Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: text})
	}
}

func TestAddressesThatNoNodeCanHaveAreDropped(t *testing.T) {
	w := newWorld(t)
	w.post(1, "10.43.0.1", "10.42.1.7", "fd00:43::1", "::ffff:10.43.0.1", "fd00:43::1%eth0", "127.0.0.1", "::1", "0.0.0.0",
		"169.254.0.7", "fe80::1", "224.0.0.1", "255.255.255.255", "w1")
	web, pinned := w.add("web", 443), w.add("pinned", 444)
	web.Spec.IPFamilies, pinned.Spec.LoadBalancerIP = []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol}, "10.43.0.1"
	w.want(web, "[192.0.2.1 192.0.2.2 2001:db8::1 2001:db8::2] NodeAddresses")
	w.want(pinned, "which is no node's address")
}

func TestAMovedKubeletCostsOnlyItsNode(t *testing.T) {
	w := newWorld(t)
	web, other := w.add("web", 80, 443), w.add("other", 81)
	w.want(web, bothNodes)
	w.post(1, "192.0.2.1")
	w.nodes[1].Status.DaemonEndpoints.KubeletEndpoint.Port = 443
	w.want(web, "[192.0.2.1] NodeAddresses")
	w.want(other, bothNodes)
}

func TestANodeTakesNoPoolAddressAway(t *testing.T) {
	w := newWorld(t)
	web := w.add("web", 80)
	w.want(web, bothNodes)
	w.setPool("192.0.2.2-192.0.2.5")
	w.want(web, "[192.0.2.3] PoolAddress")
	w.post(1, "192.0.2.3", "192.0.2.4")
	w.want(web, "[192.0.2.3] PoolAddress")
	w.want(w.add("late", 80), "[192.0.2.5]")
}

func TestExternalIPsHoldTheirPorts(t *testing.T) {
	w := newWorld(t)
	plain, web, other := w.add("plain", 80), w.add("web", 80, 443), w.add("other", 81)
	plain.Spec.Type, plain.Spec.ExternalIPs = corev1.ServiceTypeClusterIP, []string{"192.0.2.1", "203.0.113.1"}
	other.Spec.ExternalIPs = []string{"192.0.2.1"}
	w.want(web, "[192.0.2.2] NodeAddresses")
	w.want(other, bothNodes)
	plain.Spec.ExternalIPs[1] = "192.0.2.2"
	w.want(web, "[] PortInUse: Port 80/TCP of 192.0.2.1 is taken by the externalIPs of the Service default/plain")
	w.want(w.add("tls", 443), bothNodes)
}

func TestExternalIPsAreNotHandedOut(t *testing.T) {
	w := newWorld(t, "192.0.2.50-192.0.2.59")
	plain, web, wish := w.add("plain", 80), w.add("web", 80), w.add("wish", 80)
	plain.Spec.Type, plain.Spec.ExternalIPs = corev1.ServiceTypeClusterIP, []string{"192.0.2.50"}
	wish.Spec.LoadBalancerIP = "192.0.2.50"
	w.want(wish, "which the Service default/plain has")
	w.remove(wish)
	w.want(w.add("late", 80), "[192.0.2.52]")
	plain.Spec.ExternalIPs[0] = "192.0.2.51"
	w.want(web, "[192.0.2.51]")
}

func TestAProviderThatKeepsOurConditionKeepsItsAddress(t *testing.T) {
	w := newWorld(t)
	served, refused := w.add("served", 80), w.add("refused", 6443)
	w.want(served, bothNodes)
	for _, s := range w.services {
		s.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "203.0.113.1", Ports: portsOf(s)}}
		if off := status(s, nil); len(off.LoadBalancer.Ingress) != 1 || len(off.Conditions) > 0 {
			t.Errorf("switching off leaves %s with %v", s.Name, off)
		}
	}
	w.want(served, "[203.0.113.1]")
	w.want(refused, "[203.0.113.1]")

	web := w.add("web", 81)
	w.want(web, "It answers at the nodes' addresses. (addresses v1:fad648bad2c6b5de)")
	if off := status(web, nil); len(off.LoadBalancer.Ingress)+len(off.Conditions) > 0 {
		t.Errorf("switching off leaves %v", off)
	}
}

func TestWhichNodesAreListed(t *testing.T) {
	w := newWorld(t)
	web, local, pinned := w.add("web", 80), w.add("local", 81), w.add("pinned", 82)
	local.Spec.ExternalTrafficPolicy, pinned.Spec.LoadBalancerIP = corev1.ServiceExternalTrafficPolicyLocal, "192.0.2.2"
	w.want(local, "[] NoReadyNode: Its externalTrafficPolicy is Local")
	w.want(w.add("rival", 81), "[] PortInUse")
	local.Labels = map[string]string{"pod": "w1"}
	w.want(local, "[192.0.2.2]")
	w.want(pinned, "[192.0.2.2]")
	pinned.Spec.LoadBalancerIP = "192.0.2.50"
	w.want(pinned, "which is no node's address")

	w.nodes[1].Status.Conditions[0].Status = corev1.ConditionUnknown
	w.want(web, "[192.0.2.1]")
	w.nodes[0].Labels = map[string]string{corev1.LabelNodeExcludeBalancers: ""}
	w.want(web, "[] NoReadyNode")
}

func TestOtherProvidersAreLeftAlone(t *testing.T) {
	w := newWorld(t, "192.0.2.50-192.0.2.52")
	classed, theirs, web := w.add("classed", 80), w.add("theirs", 80), w.add("web", 80)
	classed.Spec.LoadBalancerClass = new("example.com/other")
	theirs.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.50"}}
	w.want(web, "[192.0.2.51]")
	web.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "203.0.113.1"}}
	w.settle()
	for s, want := range map[*corev1.Service]string{classed: "[]", theirs: "[192.0.2.50]", web: "[203.0.113.1]"} {
		if got := fmt.Sprint(addressesOf(s)); got != want || len(s.Status.Conditions) > 0 || !equality.Semantic.DeepEqual(status(s, nil), s.Status) {
			t.Errorf("%s has %v, want %s alone, even when the add-on goes", s.Name, s.Status, want)
		}
	}
}

func TestThePool(t *testing.T) {
	w := newWorld(t, "192.0.2.2-192.0.2.5")
	a, b, wish, last := w.add("a", 80), w.add("b", 80), w.add("wish", 80), w.add("last", 80)
	wish.Spec.LoadBalancerIP = "192.0.2.3"
	w.want(a, "[192.0.2.4] PoolAddress")
	w.want(wish, "[192.0.2.3]")
	w.want(last, "[] PoolExhausted: Every IPv4 address")
	a.Spec.Type, a.Status.LoadBalancer.Ingress = corev1.ServiceTypeClusterIP, nil
	w.want(last, "[192.0.2.4]")
	if w.want(b, "[192.0.2.5]"); len(a.Status.Conditions) > 0 {
		t.Errorf("a ClusterIP Service keeps %v", a.Status.Conditions)
	}

	w.setPool("192.0.2.2-192.0.2.4", "192.0.2.9")
	w.want(b, "[192.0.2.9]")
	w.want(last, "[192.0.2.4]")
	for request, words := range map[string]string{
		"192.0.2.4":           "which the Service default/last has",
		"192.0.2.2":           "which the node w1 has",
		"192.0.2.5":           "not in addons.loadBalancer.pool",
		"web":                 "no IP address",
		"2001:db8::9":         "not among its ipFamilies",
		"192.0.2.3,192.0.2.9": "two IPv4 addresses",
	} {
		wish.Annotations = map[string]string{requestAnnotation: request}
		w.want(wish, words)
	}
}

func TestBothFamiliesFromThePool(t *testing.T) {
	w := newWorld(t, "192.0.2.50-192.0.2.59")
	preferred, required := w.add("preferred", 80), w.add("required", 80)
	for _, s := range w.services {
		s.Spec.IPFamilies = []corev1.IPFamily{corev1.IPv6Protocol, corev1.IPv4Protocol}
	}
	required.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
	required.Annotations = map[string]string{requestAnnotation: "192.0.2.55, 2001:db8::55"}
	w.want(preferred, "[192.0.2.50]")
	w.want(required, "[] AddressUnavailable")
	w.setPool("192.0.2.50-192.0.2.59", "2001:db8::/64")
	w.want(preferred, "[2001:db8::3 192.0.2.50]")
	w.want(required, "[2001:db8::55 192.0.2.55]")
}

func TestNoAddressIsGivenTwiceOrTakenWithoutCause(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, "192.0.2.50-192.0.2.53")
		some := func(t *rapid.T) *corev1.Service {
			if len(w.services) == 0 {
				t.Skip()
			}
			return rapid.SampledFrom(w.services).Draw(t, "service")
		}
		t.Repeat(map[string]func(*rapid.T){
			"add":    func(*rapid.T) { w.add(fmt.Sprint("s", w.clock), 80) },
			"remove": func(t *rapid.T) { w.remove(some(t)) },
			"ask": func(t *rapid.T) {
				some(t).Spec.LoadBalancerIP = rapid.SampledFrom([]string{"", "192.0.2.50", "192.0.2.53"}).Draw(t, "wish")
			},
			"resize": func(t *rapid.T) { w.setPool(fmt.Sprint("192.0.2.50-192.0.2.", rapid.IntRange(50, 55).Draw(t, "end"))) },
			"pass":   func(t *rapid.T) { checkPass(t, w) },
		})
		w.settle()
	})
}

func checkPass(t *rapid.T, w *world) {
	safe := map[*corev1.Service][]netip.Addr{}
	for _, s := range w.services {
		if has := addressesOf(s); len(has) > 0 && w.pool.Has(has[0]) && slices.Contains([]string{"", has[0].String()}, s.Spec.LoadBalancerIP) {
			safe[s] = has
		}
	}
	w.pass(func() bool { return rapid.Bool().Draw(t, "lands") })
	seen := map[netip.Addr]bool{}
	for _, s := range w.services {
		if had := safe[s]; had != nil && !slices.Equal(had, addressesOf(s)) {
			t.Fatalf("%s went from %v to %v", s.Name, had, addressesOf(s))
		}
		for _, addr := range addressesOf(s) {
			if seen[addr] {
				t.Fatalf("two Services have %s", addr)
			}
			seen[addr] = true
		}
	}
}
