package examine

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"

	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/internal/cluster/kubeapi"
	"github.com/keelson-os/keelson/internal/cluster/outside"
	doctorv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/doctor/v1"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// pod leaves out the spec, which is most of a pod and may hold secrets.
type pod struct {
	Metadata struct{ Namespace, Name, DeletionTimestamp string }
	Status   struct{ InitContainerStatuses, ContainerStatuses []corev1.ContainerStatus }
}

// unready asks with the kubelet's credentials, which show the node's own pods and no others.
func unready(ctx context.Context, kubeconfig, node string) (containers []*doctorv1.Container) {
	c, err := kubeapi.New(kubeconfig)
	if err != nil {
		return nil
	}
	defer c.Close()
	// An apiserver that does not answer shows in the node's waits.
	pods, _ := kubeapi.List(ctx, c, kubeapi.Collection[pod]{
		Path: "/api/v1/pods", Selector: "spec.nodeName=" + node + ",status.phase!=Succeeded,status.phase!=Failed",
	})
	for _, p := range pods {
		containers = append(containers, p.unready()...)
	}
	return containers
}

// unready passes on no message, as a container's last words may be anything.
func (p pod) unready() (containers []*doctorv1.Container) {
	for _, status := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
		if status.Ready || p.Metadata.DeletionTimestamp != "" {
			continue
		}
		c := &doctorv1.Container{Namespace: p.Metadata.Namespace, Pod: p.Metadata.Name, Name: status.Name, Image: status.Image, Restarts: uint32(status.RestartCount)}
		if last := status.LastTerminationState.Terminated; last != nil {
			c.ExitCode = last.ExitCode
		}
		if ended := status.State.Terminated; ended != nil {
			c.Reason, c.ExitCode = ended.Reason, ended.ExitCode
		}
		if waiting := status.State.Waiting; waiting != nil {
			c.Reason = waiting.Reason
		}
		if slices.Contains([]string{"ErrImagePull", "ImagePullBackOff", "RegistryUnavailable"}, c.GetReason()) {
			c.Registry = registryOf(status.Image)
		}
		containers = append(containers, c)
	}
	return containers
}

func registryOf(image string) string {
	named, err := reference.ParseDockerRef(image)
	if err != nil {
		return ""
	}
	host, _ := docker.DefaultHost(reference.Domain(named)) // It never fails.
	return host
}

// askRegistries goes only where containerd is trying to go already. An image that
// was loaded by hand names a registry too, which the cluster may never have used.
func askRegistries(ctx context.Context, cfg *document.Config, containers []*doctorv1.Container) (registries []*doctorv1.Registry) {
	var probes sync.WaitGroup
	asked := map[string]bool{"": true}
	for _, c := range containers {
		if host := c.GetRegistry(); !asked[host] {
			r := &doctorv1.Registry{Host: host}
			asked[host], registries = true, append(registries, r)
			probes.Go(func() { r.Outcome = askRegistry(ctx, cfg, host) })
		}
	}
	probes.Wait()
	return registries
}

var errProxyRefused = errors.New("the proxy refuses")

// askRegistry asks the host's mirrors too. If nothing answers, the first failure counts.
func askRegistry(ctx context.Context, cfg *document.Config, host string) doctorv1.Outcome {
	endpoints := cfg.Registries().Endpoints(host)
	outcomes := make([]doctorv1.Outcome, len(endpoints))
	var probes sync.WaitGroup
	for i, e := range endpoints {
		probes.Go(func() { outcomes[i] = askEndpoint(ctx, cfg, host, e) })
	}
	if probes.Wait(); slices.Contains(outcomes, doctorv1.Outcome_OUTCOME_ANSWERED) {
		return doctorv1.Outcome_OUTCOME_ANSWERED
	}
	return outcomes[0]
}

// askEndpoint takes containerd's way, with the node's proxy and CAs. It does not log in, and follows no redirect.
func askEndpoint(ctx context.Context, cfg *document.Config, host string, e document.Endpoint) doctorv1.Outcome {
	transport := outside.Registry(cfg, e)
	defer transport.CloseIdleConnections()
	transport.OnProxyConnectResponse = func(_ context.Context, _ *url.URL, _ *http.Request, response *http.Response) error {
		if response.StatusCode != http.StatusOK {
			return errProxyRefused
		}
		return nil
	}
	var roundTripper http.RoundTripper = transport
	if _, listed := cfg.Settings.Registries[host]; !listed && e.Host == host && docker.IsLocalhost(host) {
		// Unless told otherwise, containerd checks no certificate on loopback, and takes plain HTTP there.
		transport.TLSClientConfig.InsecureSkipVerify, roundTripper = true, docker.NewHTTPFallback(transport)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, e.Scheme()+"://"+e.Host+"/v2/", nil)
	if err != nil {
		return outcome(err)
	}
	response, err := roundTripper.RoundTrip(request)
	if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "proxyconnect" || errors.Is(err, errProxyRefused) {
		return doctorv1.Outcome_OUTCOME_PROXY_FAILED
	}
	if err != nil {
		return outcome(err)
	}
	_ = response.Body.Close() // The status is all that counts.
	if response.StatusCode >= http.StatusInternalServerError {
		return doctorv1.Outcome_OUTCOME_BAD_ANSWER
	}
	return doctorv1.Outcome_OUTCOME_ANSWERED
}
