package coredns

import (
	"context"
	"slices"
	"testing"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin/pkg/dnstest"
	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	cachetesting "k8s.io/client-go/tools/cache/testing"
)

func TestNodes(t *testing.T) {
	source := cachetesting.NewFakeControllerSource()
	defer source.Shutdown()
	source.Add(node("w1", corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: "192.0.2.1"},
		corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: "2001:db8::1"},
		corev1.NodeAddress{Type: corev1.NodeExternalIP, Address: "198.51.100.1"},
		corev1.NodeAddress{Type: corev1.NodeHostName, Address: "w1"}))
	source.Add(node("w2", corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: "192.0.2.2"}))
	n := newNodes(source)
	const passedOn = dns.RcodeRefused
	n.next = test.NextHandler(passedOn, nil)
	if n.Ready() {
		t.Error("ready before it has seen the nodes")
	}
	go n.informer.RunWithContext(t.Context())
	cache.WaitForCacheSync(t.Context().Done(), n.Ready)

	for _, tc := range []struct {
		name  string
		qtype uint16
		code  int
		want  []string
	}{
		{"w1.", dns.TypeA, dns.RcodeSuccess, []string{"192.0.2.1"}},
		{"W1.", dns.TypeAAAA, dns.RcodeSuccess, []string{"2001:db8::1"}},
		{"w2.", dns.TypeAAAA, dns.RcodeSuccess, nil},
		{"w1.", dns.TypeMX, passedOn, nil},
		{"w3.", dns.TypeA, passedOn, nil},
		{"w1.example.", dns.TypeA, passedOn, nil},
		{"a.w1.", dns.TypeA, passedOn, nil},
	} {
		w := dnstest.NewRecorder(&test.ResponseWriter{})
		code, err := n.ServeDNS(context.Background(), w, new(dns.Msg).SetQuestion(tc.name, tc.qtype))
		var got []string
		if w.Msg != nil {
			for _, record := range w.Msg.Answer {
				got = append(got, dns.Field(record, 1))
			}
		}
		if err != nil || code != tc.code || !slices.Equal(got, tc.want) {
			t.Errorf("%s %s: code %d, %v, %v; want code %d, %v", tc.name, dns.TypeToString[tc.qtype], code, got, err, tc.code, tc.want)
		}
	}
}

func node(name string, addresses ...corev1.NodeAddress) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: corev1.NodeStatus{Addresses: addresses}}
}

func TestDirectivesKeepUpstreamOrder(t *testing.T) {
	ours := slices.DeleteFunc(slices.Clone(directives), func(d string) bool { return d == nodesPlugin })
	theirs := slices.DeleteFunc(slices.Clone(dnsserver.Directives), func(d string) bool { return !slices.Contains(ours, d) })
	if !slices.Equal(ours, theirs) {
		t.Errorf("our order is %v, upstream's %v", ours, theirs)
	}
}
