package harness

import (
	"net"
	"strconv"
)

// WebPod returns the name of the pod, and of the Service, that ServeOn puts on a node.
func WebPod(node string) string { return "web-" + node }

// ServeOn runs the demo server on each node, each behind a Service of its own.
func (c *Cluster) ServeOn(nodes ...string) {
	c.t.Helper()
	for _, node := range nodes {
		c.Must(c.API().Create(c.t.Context(), Namespace+"/pods", DemoPod(WebPod(node), node)))
		c.Expose(WebPod(node), 80, DemoPort)
	}
	for _, node := range nodes {
		c.WaitPod(WebPod(node))
	}
}

// WaitGreeting waits until a pod gets the demo server's answer from a host and port.
func (c *Cluster) WaitGreeting(pod, host string, port int) {
	c.t.Helper()
	c.WaitExec(pod, "timeout 10 wget -qO- http://"+net.JoinHostPort(host, strconv.Itoa(port))+"/", Greeting)
}

// CheckCrossNode checks that the pod of ServeOn on each node reaches the one on
// every other node by its Service's name.
func (c *Cluster) CheckCrossNode(nodes ...string) {
	c.t.Helper()
	for _, from := range nodes {
		for _, to := range nodes {
			if from != to {
				c.WaitGreeting(WebPod(from), WebPod(to), 80)
			}
		}
	}
}
