package addons

import (
	"time"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const (
	// nodeDNSDir is mounted into the node's CoreDNS pod.
	nodeDNSDir = layout.RunDir + "/dns"
	// taskDir has a folder for each container that containerd runs.
	taskDir = "/run/containerd/io.containerd.runtime.v2.task/k8s.io"
)

// Controllers returns the controllers "node-access", "dns-forwarding", "coredns" and "metrics-server".
func Controllers() []graph.Controller {
	return append(controllers(nodeDNSDir, taskDir), metricsController(metricsGrace))
}

func metricsController(grace time.Duration) graph.Controller {
	m := &metricsServer{grace: grace}
	return graph.Controller{
		Name:        metricsName,
		Inputs:      graph.Kinds{resources.Settings, resources.Refused, resources.Credentials, resources.Balancer},
		Outputs:     graph.Kinds{resources.Notices},
		Reconcile:   m.reconcile,
		Stop:        m.stop,
		StopTimeout: 5 * time.Second,
	}
}

func controllers(nodeDNSDir, taskDir string) []graph.Controller {
	return []graph.Controller{
		{
			Name:      "node-access",
			Inputs:    graph.Kinds{resources.Settings, resources.Refused, resources.Credentials, resources.Balancer, resources.Records},
			Reconcile: new(access).reconcile,
		},
		{
			Name:      "dns-forwarding",
			Inputs:    graph.Kinds{resources.Settings, resources.Host},
			Reconcile: forwarding{nodeDNSDir}.reconcile,
		},
		{
			Name:      "coredns",
			Inputs:    graph.Kinds{resources.Settings, resources.Refused, resources.Credentials, resources.Balancer},
			Reconcile: (&coreDNS{taskDir: taskDir}).reconcile,
		},
	}
}

// controlPlane returns the settings, and whether the node deploys manifests.
func controlPlane(r graph.Reader) (document.Settings, bool) {
	settings, _ := resources.Settings.Get(r)
	_, refused := resources.Refused.Get(r)
	return settings, settings.Spec.Roles.Has(config.RoleControlPlane) && !refused
}
