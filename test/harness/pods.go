package harness

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// The demo image holds busybox. Its default command serves Greeting over HTTP on DemoPort.
const (
	DemoImage = "keelson.invalid/demo:local"
	DemoPort  = 8080
	Greeting  = "hello from keelson"
)

// Namespace is the API path of the namespace that the tests use.
const Namespace = "/api/v1/namespaces/default"

// LoadDemo makes the cluster fit to run the demo image, on every node or as the flags of osctl say.
func (c *Cluster) LoadDemo(flags ...string) {
	c.t.Helper()
	c.Osctl(append([]string{"images", "load", Artifact(c.t, "demo-image.tar")}, flags...)...)
	api := c.API()
	// Kubernetes refuses pods until its controller has made this.
	c.Eventually("the default ServiceAccount", func() error {
		return api.Get(c.t.Context(), Namespace+"/serviceaccounts/default", nil)
	})
}

// DemoPod describes a pod that serves the greeting on a node. Its label "app" is its name.
func DemoPod(name, node string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}},
		Spec: corev1.PodSpec{
			NodeName:                      node,
			TerminationGracePeriodSeconds: new(int64(1)),
			Containers:                    []corev1.Container{{Name: "main", Image: DemoImage}},
		},
	}
}

// HostPod describes a privileged pod that shares a node's processes and network.
// The node's files are under HostRoot.
func HostPod(name, node string) *corev1.Pod {
	pod := DemoPod(name, node)
	pod.Spec.HostPID, pod.Spec.HostNetwork = true, true
	pod.Spec.Containers[0].Command = []string{"sleep", "1000000"}
	pod.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{Privileged: new(true)}
	return pod
}

// HostRoot is the node's root as a HostPod sees it.
const HostRoot = "/proc/1/root"

// RunPods creates the pods, and waits until they are ready.
func (c *Cluster) RunPods(pods ...*corev1.Pod) {
	c.t.Helper()
	for _, pod := range pods {
		c.Must(c.API().Create(c.t.Context(), Namespace+"/pods", pod))
	}
	for _, pod := range pods {
		c.WaitPod(pod.Name)
	}
}

// WaitPod waits until a pod is ready, and returns it.
func (c *Cluster) WaitPod(name string) *corev1.Pod {
	c.t.Helper()
	api := c.API()
	var pod *corev1.Pod
	c.Eventually("pod "+name+" to be ready", func() error {
		pod = new(corev1.Pod)
		if err := api.Get(c.t.Context(), Namespace+"/pods/"+name, pod); err != nil {
			return err
		}
		for _, condition := range pod.Status.Conditions {
			if condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue {
				return nil
			}
		}
		return fmt.Errorf("it is %s: %v", pod.Status.Phase, pod.Status.ContainerStatuses)
	})
	return pod
}

// Expose puts a Service of the same name before a pod, in every IP family of the cluster.
func (c *Cluster) Expose(pod string, port, target int32) {
	c.t.Helper()
	c.Must(c.API().Create(c.t.Context(), Namespace+"/services", &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: pod},
		Spec: corev1.ServiceSpec{
			Selector:       map[string]string{"app": pod},
			IPFamilyPolicy: new(corev1.IPFamilyPolicyPreferDualStack),
			Ports:          []corev1.ServicePort{{Port: port, TargetPort: intstr.FromInt32(target)}},
		},
	}))
}

// Exec runs a shell script in a pod with `kubectl exec`, and returns its output without the outer white space.
func (c *Cluster) Exec(pod, script string) string {
	c.t.Helper()
	out, err := c.TryExec(pod, script)
	c.Must(err)
	return out
}

// TryExec is Exec for a script that may fail.
func (c *Cluster) TryExec(pod, script string) (string, error) {
	out, err := c.TryKubectl("exec", pod, "--", "sh", "-ec", script)
	return strings.TrimSpace(out), err
}

// WaitExec waits until a script succeeds in a pod, with output that matches the regular expression.
func (c *Cluster) WaitExec(pod, script, words string) {
	c.t.Helper()
	c.Eventually(fmt.Sprintf("%q in pod %s", script, pod), func() error {
		out, err := c.TryExec(pod, script)
		if err != nil {
			return err
		}
		return Match(words, out)
	})
}
