package long

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

// balancerDeadline is how soon an address has to serve again after its node is lost.
const balancerDeadline = 5 * time.Second

func TestLoadBalancerOnNodes(t *testing.T) {
	c := harness.Create(t, harness.Options{ControlPlanes: 1, Workers: 1})
	c.LoadDemo()
	c.RunPods(harness.DemoPod("web", "w1"))
	cp1, w1 := netip.MustParseAddr(c.Machine("cp1").Address), netip.MustParseAddr(c.Machine("w1").Address)
	addBalancer(c, "web", 80, func(*corev1.Service) {})
	addBalancer(c, "classed", 82, func(s *corev1.Service) { s.Spec.LoadBalancerClass = new("example.com/other") })

	c.Run(t, "Serves", func(_ *testing.T, c *harness.Cluster) {
		addBalancer(c, "local", 81, func(s *corev1.Service) { s.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal })
		waitBalancer(c, "web", cp1, w1)
		waitBalancer(c, "local", w1)
		waitGreetingAt(c, cp1, 80)
		waitGreetingAt(c, w1, 80)
		waitGreetingAt(c, w1, 81)
		exposeClusterDNS(c)
		waitDNSAt(c, w1)
	})
	c.Run(t, "PortInUse", func(_ *testing.T, c *harness.Cluster) {
		addBalancer(c, "first", 83, func(*corev1.Service) {})
		addBalancer(c, "second", 83, func(*corev1.Service) {})
		waitBalancerEvent(c, "second", "PortInUse .*taken by the Service default/first")
		c.Kubectl("delete", "service", "first")
		waitBalancer(c, "second", cp1, w1)
	})
	c.Run(t, "OwnPorts", func(_ *testing.T, c *harness.Cluster) {
		addBalancer(c, "rival", 9345, func(*corev1.Service) {})
		waitBalancerEvent(c, "rival", "PortReserved .*belongs to the machine API")
		waitBalancer(c, "rival")
		waitBalancer(c, "web", cp1, w1)
		_, err := c.TryKubectl("patch", "service", "web", "--type=json", "-p", `[{"op": "replace", "path": "/spec/ports/0/port", "value": 6443}]`)
		c.Must(harness.Match("these ports are the nodes' own", fmt.Sprint(err)))
		c.Kubectl("patch", "service", "rival", "--type=json", "-p", `[{"op": "replace", "path": "/spec/ports/0/port", "value": 84}]`)
		waitGreetingAt(c, cp1, 84)
		c.WaitReady()
	})
	c.Run(t, "SwitchedOff", func(t *testing.T, c *harness.Cluster) {
		waitBalancer(c, "classed")
		c.Edit(func(file *config.Cluster) { file.Addons.LoadBalancer.Enabled = new(false) })
		c.Apply()
		c.Eventually("the add-on to be gone", func() error {
			left := c.Kubectl("get", "validatingadmissionpolicies,validatingadmissionpolicybindings,clusterroles,clusterrolebindings", "-o", "name")
			if strings.Contains(left, "keelson-node-ports") || strings.Contains(left, "keelson:load-balancer") {
				return errors.New("its rules are still there")
			}
			if err := greetingAt(c, cp1, 80); !errors.Is(err, syscall.ECONNREFUSED) {
				return fmt.Errorf("port 80 is not closed: %w", err)
			}
			return nil
		})
		if left := c.Kubectl("get", "services", "-A", "-o", "jsonpath={..ingress}{..conditions}"); strings.TrimSpace(left) != "" {
			t.Errorf("Services still have %s", left)
		}
	})
	c.Run(t, "OnAgainWithoutKubeProxy", func(_ *testing.T, c *harness.Cluster) {
		c.Edit(func(file *config.Cluster) { file.Addons.LoadBalancer.Enabled, file.Network.KubeProxy = nil, false })
		c.Apply()
		waitBalancer(c, "web", cp1, w1)
		waitBalancerEvent(c, "web", "KubeProxyOff")
	})
}

func TestLoadBalancerPool(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil || listener.Close() != nil {
		t.Fatal("no free port: ", err)
	}
	published := listener.Addr().(*net.TCPAddr)
	flags := []string{"--ip-family", "dual", "--publish", fmt.Sprintf("%d:10.5.0.200:80", published.Port)}
	c := harness.Create(t, harness.Options{ControlPlanes: 1, Workers: 2, Flags: flags})
	c.LoadDemo()
	first, second, third := c.SpareAddress("cp1", 0), c.SpareAddress("cp1", 1), c.SpareAddress("cp1", 2)
	six := spareIPv6(c)
	setPool := func(c *harness.Cluster, pool ...string) {
		c.Edit(func(file *config.Cluster) { file.Addons.LoadBalancer.Pool = append(pool, six.String()) })
		c.Apply()
	}
	setPool(c, first.String()+"-"+second.String())
	c.RunPods(harness.DemoPod("web", "cp1"))
	// The first holder is then a worker, whose loss leaves the pod alive.
	c.Kubectl("label", "node", "cp1", corev1.LabelNodeExcludeBalancers+"=")
	addBalancer(c, "web", 80, func(s *corev1.Service) { s.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack) })
	waitBalancer(c, "web", first, six)

	c.Run(t, "Serves", func(t *testing.T, c *harness.Cluster) {
		waitGreetingAt(c, first, 80)
		waitGreetingAt(c, six, 80)
		c.Eventually("a greeting at the published port", func() error { return balancerGreeting(net.Dial("tcp", published.String())) })
		waitBalancerEvent(c, "web", waitAnswering(c, first, "w1", "w2")+" answers for "+first.String())
		waitAnswering(c, six, "w1", "w2")
		ctx, cancel := context.WithTimeout(c.Context(), time.Second)
		defer cancel()
		if conn, err := c.Dial(ctx, netip.AddrPortFrom(first, 9345).String()); err == nil {
			t.Errorf("the machine API is open at %s", first)
			c.Must(conn.Close())
		}
	})
	c.Run(t, "Exhausted", func(_ *testing.T, c *harness.Cluster) {
		exposeClusterDNS(c)
		waitDNSAt(c, second)
		addBalancer(c, "late", 80, func(*corev1.Service) {})
		waitBalancerEvent(c, "late", "PoolExhausted")
		c.Kubectl("delete", "service", "-n", "kube-system", "dns")
		waitBalancer(c, "late", second)
		setPool(c, third.String(), first.String())
		waitBalancer(c, "late", third)
		waitBalancer(c, "web", first, six)
		waitGreetingAt(c, third, 80)
		waitAnswering(c, second)
		c.Kubectl("delete", "service", "late")
	})
	c.Run(t, "Partition", func(_ *testing.T, c *harness.Cluster) {
		c.Osctl("cluster", "partition", waitAnswering(c, first, "w1", "w2"))
		// The gateway is on both sides.
		c.Eventually("a holder on each side", func() error { return harness.Match(`^\[w\d w\d\]$`, fmt.Sprint(c.Answering(first))) })
		c.Osctl("cluster", "heal")
		waitAnswering(c, first, "w1", "w2")
		c.WaitReady()
	})
	c.Run(t, "PowerCut", func(t *testing.T, c *harness.Cluster) {
		waitGreetingAt(c, first, 80)
		holder := waitAnswering(c, first, "w1", "w2")
		checkFailover(t, c, holder, first, six)
		waitBalancer(c, "web", first, six)
		c.PowerOn(holder)
		c.WaitReady()
	})
	c.Run(t, "OnlyControlPlaneCut", func(t *testing.T, c *harness.Cluster) {
		c.Kubectl("label", "node", "cp1", corev1.LabelNodeExcludeBalancers+"-")
		c.Kubectl("patch", "service", "web", "-p", `{"spec": {"externalTrafficPolicy": "Local"}}`)
		waitAnswering(c, first, "cp1")
		spare := harness.DemoPod("spare", "w1")
		spare.Labels["app"] = "web"
		c.RunPods(spare)
		var web corev1.Service
		c.Must(c.API().Get(c.Context(), harness.Namespace+"/services/web", &web))
		waitGreetingAt(c, netip.MustParseAddr(c.Machine("w1").Address), uint16(web.Spec.Ports[0].NodePort))
		checkFailover(t, c, waitAnswering(c, first, "cp1"), first)
		waitAnswering(c, first, "w1")
	})
}

// checkFailover counts from before the cut, so the time includes that of osctl.
func checkFailover(t *testing.T, c *harness.Cluster, holder string, addresses ...netip.Addr) {
	began := time.Now()
	c.Cut(holder)
	cutting := time.Since(began).Round(100 * time.Millisecond)
	for _, addr := range addresses {
		waitGreetingAt(c, addr, 80)
	}
	took := time.Since(began).Round(100 * time.Millisecond)
	if t.Logf("%v served again %s after the loss of %s, of which the cut took %s", addresses, took, holder, cutting); took-cutting > balancerDeadline {
		t.Errorf("that is more than %s", balancerDeadline)
	}
}

func spareIPv6(c *harness.Cluster) netip.Addr {
	for _, a := range c.Node("cp1").Status.Addresses {
		if addr, _ := netip.ParseAddr(a.Address); addr.Is6() {
			octets := addr.As16()
			octets[15] = 200
			return netip.AddrFrom16(octets)
		}
	}
	c.Must(errors.New("cp1 has no IPv6 address"))
	return netip.Addr{}
}

// addBalancer puts a Service before the pods with the label app=web.
func addBalancer(c *harness.Cluster, name string, port int32, change func(*corev1.Service)) {
	s := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeLoadBalancer, Selector: map[string]string{"app": "web"},
		Ports: []corev1.ServicePort{{Port: port, TargetPort: intstr.FromInt32(harness.DemoPort)}},
	}}
	change(s)
	c.Must(c.API().Create(c.Context(), harness.Namespace+"/services", s))
}

func waitBalancer(c *harness.Cluster, name string, want ...netip.Addr) {
	c.Eventually(fmt.Sprint("the Service ", name, " to have ", want), func() error {
		got := strings.Fields(c.Kubectl("get", "service", name, "-o", "jsonpath={.status.loadBalancer.ingress[*].ip}"))
		if fmt.Sprint(got) != fmt.Sprint(want) {
			return fmt.Errorf("it has %v", got)
		}
		return nil
	})
}

func waitBalancerEvent(c *harness.Cluster, name, words string) {
	c.Eventually("an Event of the Service "+name, func() error { return harness.Match(words, c.Kubectl("describe", "service", name)) })
}

// waitAnswering waits until just one node answers for the address, and is among those given. Given none, it waits for silence.
func waitAnswering(c *harness.Cluster, addr netip.Addr, among ...string) string {
	var nodes []string
	c.Eventually(fmt.Sprint("one of ", among, " to answer for ", addr), func() error {
		if nodes = c.Answering(addr); len(nodes) != min(len(among), 1) || (len(nodes) == 1 && !slices.Contains(among, nodes[0])) {
			return fmt.Errorf("%v answer", nodes)
		}
		return nil
	})
	return strings.Join(nodes, "")
}

func waitGreetingAt(c *harness.Cluster, addr netip.Addr, port uint16) {
	c.Eventually(fmt.Sprint("a greeting from ", netip.AddrPortFrom(addr, port)), func() error { return greetingAt(c, addr, port) })
}

func greetingAt(c *harness.Cluster, addr netip.Addr, port uint16) error {
	ctx, cancel := context.WithTimeout(c.Context(), 250*time.Millisecond)
	defer cancel()
	return balancerGreeting(c.Dial(ctx, netip.AddrPortFrom(addr, port).String()))
}

func balancerGreeting(conn net.Conn, err error) error {
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_, err = io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
	answer, _ := io.ReadAll(conn)
	return errors.Join(err, harness.Match(harness.Greeting, string(answer)))
}

// exposeClusterDNS makes a Service that speaks UDP.
func exposeClusterDNS(c *harness.Cluster) {
	c.Kubectl("expose", "-n", "kube-system", "service", "kube-dns", "--name=dns", "--type=LoadBalancer", "--protocol=UDP", "--port=53", "--target-port=53")
}

func waitDNSAt(c *harness.Cluster, addr netip.Addr) {
	c.Eventually(fmt.Sprint("DNS to answer at ", addr), func() error {
		var conn net.Conn
		if err := c.OnGateway(func() (err error) {
			conn, err = net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, 53)))
			return err
		}); err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		answer, _, err := new(dns.Client).ExchangeWithConn(new(dns.Msg).SetQuestion("kubernetes.default.svc.cluster.local.", dns.TypeA), &dns.Conn{Conn: conn})
		return errors.Join(err, harness.Match(`10\.43\.0\.1\b`, fmt.Sprint(answer)))
	})
}
