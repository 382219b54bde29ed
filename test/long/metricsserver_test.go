package long

import (
	"testing"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

const (
	metricsAPIService = "apiservice/v1beta1.metrics.k8s.io"

	// busyManifest uses many times the CPU that it asks for.
	busyManifest = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: busy}
spec:
  selector: {matchLabels: {app: busy}}
  template:
    metadata: {labels: {app: busy}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: "` + harness.DemoImage + `"
          command: [sh, -c, "while :; do :; done"]
          resources: {requests: {cpu: 2m}, limits: {cpu: 50m}}
---
apiVersion: autoscaling/v1
kind: HorizontalPodAutoscaler
metadata: {name: busy}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: busy}
  maxReplicas: 2
`
)

// TestMetricsServer has its worker behind NAT, where nothing but the tunnel reaches the kubelet.
func TestMetricsServer(t *testing.T) {
	c := harness.Create(t, harness.Options{ControlPlanes: 1})
	c.Osctl("cluster", "add", "w1", "--roles", "worker", "--nat", "--bundle")
	c.WaitNode("w1", "to be Ready", harness.NodeReady)
	c.WaitReady()
	c.LoadDemo()
	waitTop := func(c *harness.Cluster) {
		waitKubectl(c, `(?s)^cp1 +\d+m .*\nw1 +\d+m +\S+ +[1-9]\d*Mi`, "top", "nodes", "--no-headers")
	}
	enable := func(c *harness.Cluster, on bool) {
		c.Edit(func(file *config.Cluster) { file.Addons.MetricsServer.Enabled = &on })
		c.Apply()
	}
	waitRemoved := func(c *harness.Cluster) {
		waitKubectl(c, `^$`, "-n", "kube-system", "get", "daemonsets,pods,services", "-l", "k8s-app=keelson-metrics-server")
		waitKubectl(c, `^$`, "get", "clusterrole", "keelson:metrics-server", "--ignore-not-found")
	}

	c.Run(t, "Top", func(t *testing.T, c *harness.Cluster) {
		waitTop(c)
		waitKubectl(c, `keelson-metrics-server-\S+ +\d+m +[1-9]\d*Mi`, "top", "pods", "-n", "kube-system")
		c.Must(harness.Match(`coredns`, c.Shell(harness.DocCommands(t, "metrics.md", "kubectl top"), "KUBECONFIG="+c.Kubeconfig())))
	})
	c.Run(t, "AnAutoscalerScales", func(_ *testing.T, c *harness.Cluster) {
		manifest := c.WriteFile("busy.yaml", []byte(busyManifest))
		c.Kubectl("create", "-f", manifest)
		waitKubectl(c, `^2$`, "get", "deployment", "busy", "-o", "jsonpath={.status.readyReplicas}")
		c.Kubectl("delete", "-f", manifest)
	})
	c.Run(t, "BackAfterAReboot", func(_ *testing.T, c *harness.Cluster) {
		c.Osctl("reboot", "-n", "cp1")
		waitTop(c)
	})
	c.Run(t, "OutlastsARotation", func(_ *testing.T, c *harness.Cluster) {
		waitTop(c)
		c.Osctl(rotateArgs(c, harness.KubernetesCA)...)
		waitTop(c)
	})
	c.Run(t, "WithoutTheTunnelNATHidesTheWorker", func(_ *testing.T, c *harness.Cluster) {
		for _, mode := range []config.TunnelMode{config.TunnelDisabled, config.TunnelCluster} {
			c.Edit(func(file *config.Cluster) { file.Network.Tunnel = mode })
			c.Apply()
			if mode == config.TunnelDisabled {
				// A connection that is open would go on through the tunnel.
				c.Kubectl("-n", "kube-system", "delete", "pods", "-l", "k8s-app=keelson-metrics-server")
				waitKubectl(c, `(?s)^cp1 +\d+m .*\nw1 +<unknown>`, "top", "nodes", "--no-headers")
			}
		}
		waitTop(c)
	})
	c.Run(t, "ADeadOneHoldsUpNoNamespace", func(_ *testing.T, c *harness.Cluster) {
		waitTop(c)
		// The DaemonSet is applied again, but that leaves a field that it does not name.
		nowhere := func(value string) {
			c.Kubectl("-n", "kube-system", "patch", "daemonset", "keelson-metrics-server", "-p", `{"spec":{"template":{"spec":{"schedulerName":`+value+`}}}}`)
		}
		nowhere(`"none"`)
		c.Kubectl("-n", "kube-system", "delete", "pods", "-l", "k8s-app=keelson-metrics-server")
		waitKubectl(c, `^$`, "get", metricsAPIService, "--ignore-not-found")
		c.Kubectl("create", "namespace", "brief")
		c.Kubectl("delete", "namespace", "brief")
		c.WaitReady()
		nowhere("null")
	})
	c.Run(t, "SwitchedOff", func(_ *testing.T, c *harness.Cluster) {
		waitTop(c)
		enable(c, false)
		waitRemoved(c)
		c.Must(harness.Match(`^$`, c.Kubectl("get", metricsAPIService, "--ignore-not-found")))
		enable(c, true)
	})
	c.Run(t, "GivesWayToTheUsersOwn", func(_ *testing.T, c *harness.Cluster) {
		waitTop(c)
		c.Kubectl("patch", metricsAPIService, "-p", `{"spec":{"service":{"name":"metrics-server"}}}`)
		waitRemoved(c)
		enable(c, false)
		c.Must(harness.Match(`^metrics-server$`, c.Kubectl("get", metricsAPIService, "-o", "jsonpath={.spec.service.name}")))
	})
}
