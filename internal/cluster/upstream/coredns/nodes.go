package coredns

import (
	"context"
	"net/netip"
	"strings"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

const (
	nodesPlugin = "nodes"
	// nodeTTL is short, in seconds, because a node's address may change over a reboot.
	nodeTTL = 15
)

// nodes answers for the names of the cluster's nodes with their InternalIPs.
type nodes struct {
	next     plugin.Handler
	store    cache.Store
	informer cache.Controller
}

func setupNodes(c *caddy.Controller) error {
	c.Next()
	if c.NextArg() {
		return plugin.Error(nodesPlugin, c.ArgErr())
	}
	cfg, err := rest.InClusterConfig()
	if err != nil {
		return plugin.Error(nodesPlugin, err)
	}
	cfg.ContentType = runtime.ContentTypeProtobuf
	client, err := corev1client.NewForConfig(cfg)
	if err != nil {
		return plugin.Error(nodesPlugin, err)
	}
	n := newNodes(cache.NewListWatchFromClient(client.RESTClient(), "nodes", metav1.NamespaceAll, fields.Everything()))

	ctx, cancel := context.WithCancel(context.Background())
	c.OnStartup(func() error { go n.informer.RunWithContext(ctx); return nil })
	c.OnShutdown(func() error { cancel(); return nil })
	dnsserver.GetConfig(c).AddPlugin(func(next plugin.Handler) plugin.Handler {
		n.next = next
		return n
	})
	return nil
}

func newNodes(source cache.ListerWatcher) *nodes {
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: source,
		ObjectType:    &corev1.Node{},
		Handler:       cache.ResourceEventHandlerFuncs{},
		Transform:     keepAddresses,
	})
	return &nodes{store: store, informer: informer}
}

// keepAddresses drops the bulk of a Node, such as its list of images.
func keepAddresses(obj any) (any, error) {
	node, ok := obj.(*corev1.Node)
	if !ok {
		return obj, nil
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: node.Name, ResourceVersion: node.ResourceVersion},
		Status:     corev1.NodeStatus{Addresses: node.Status.Addresses},
	}, nil
}

// Name implements plugin.Handler.
func (*nodes) Name() string { return nodesPlugin }

// Ready holds back the ready plugin, so that no client caches a node's absence.
func (n *nodes) Ready() bool { return n.informer.HasSynced() }

// ServeDNS implements plugin.Handler.
func (n *nodes) ServeDNS(ctx context.Context, w dns.ResponseWriter, query *dns.Msg) (int, error) {
	node := n.askedFor(query)
	if node == nil {
		return plugin.NextOrFailure(nodesPlugin, n.next, ctx, w, query)
	}
	// A node with no address of the family gets an empty answer. Passing that
	// question on would bring back NXDOMAIN, which some resolvers apply to both.
	reply := new(dns.Msg).SetReply(query)
	reply.Authoritative = true
	reply.Answer = addressRecords(query.Question[0], node)
	return dns.RcodeSuccess, w.WriteMsg(reply)
}

// askedFor returns the node whose address the query wants, or nil.
func (n *nodes) askedFor(query *dns.Msg) *corev1.Node {
	if len(query.Question) != 1 {
		return nil
	}
	q := query.Question[0]
	if q.Qclass != dns.ClassINET || (q.Qtype != dns.TypeA && q.Qtype != dns.TypeAAAA) {
		return nil
	}
	obj, _, _ := n.store.GetByKey(strings.ToLower(strings.TrimSuffix(q.Name, ".")))
	node, _ := obj.(*corev1.Node)
	return node
}

func addressRecords(q dns.Question, node *corev1.Node) []dns.RR {
	header := dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET, Ttl: nodeTTL}
	var records []dns.RR
	for _, address := range node.Status.Addresses {
		ip, err := netip.ParseAddr(address.Address)
		switch {
		case err != nil || address.Type != corev1.NodeInternalIP:
		case ip.Is4() && q.Qtype == dns.TypeA:
			records = append(records, &dns.A{Hdr: header, A: ip.AsSlice()})
		case ip.Is6() && q.Qtype == dns.TypeAAAA:
			records = append(records, &dns.AAAA{Hdr: header, AAAA: ip.AsSlice()})
		}
	}
	return records
}
