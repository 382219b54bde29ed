package harness

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Node returns a node's object in Kubernetes.
func (c *Cluster) Node(name string) *corev1.Node {
	c.t.Helper()
	var node corev1.Node
	c.Must(c.API().Get(c.t.Context(), "/api/v1/nodes/"+name, &node))
	return &node
}

// WaitNode waits until a node's object in Kubernetes passes the check.
func (c *Cluster) WaitNode(name, what string, check func(*corev1.Node) error) {
	c.t.Helper()
	api := c.API()
	c.Eventually("Node "+name+" "+what, func() error {
		var node corev1.Node
		if err := api.Get(c.t.Context(), "/api/v1/nodes/"+name, &node); err != nil {
			return err
		}
		return check(&node)
	})
}

// CheckNodes checks that Kubernetes has exactly these Nodes, and that all are Ready now.
func (c *Cluster) CheckNodes(want ...string) {
	c.t.Helper()
	var list corev1.NodeList
	c.Must(c.API().Get(c.t.Context(), "/api/v1/nodes", &list))
	var names []string
	for i := range list.Items {
		names = append(names, list.Items[i].Name)
		c.Must(NodeReady(&list.Items[i]))
	}
	if !slices.Equal(names, slices.Sorted(slices.Values(want))) {
		c.t.Fatalf("the Nodes are %v; want %v", names, want)
	}
}

// ReadyCondition returns a Node's Ready condition, which is zero until its kubelet has reported.
func ReadyCondition(node *corev1.Node) corev1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

// NodeReady returns an error unless a Node is Ready.
func NodeReady(node *corev1.Node) error {
	if ready := ReadyCondition(node); ready.Status != corev1.ConditionTrue {
		return fmt.Errorf("%s is not Ready: %s", node.Name, ready.Message)
	}
	return nil
}

// InternalIPs returns a Node's own addresses, the primary one first.
func InternalIPs(node *corev1.Node) []string {
	var ips []string
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			ips = append(ips, address.Address)
		}
	}
	return ips
}
