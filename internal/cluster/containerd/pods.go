package containerd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelson-os/keelson/internal/cluster/node"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
)

const (
	podsController = "pods"
	// graceAnnotation is where the kubelet leaves a pod's grace period, in seconds.
	graceAnnotation = "io.kubernetes.pod.terminationGracePeriod"
	// The most that a pod on the pod network, and then one on the host's, is given.
	podNetworkGrace  = 60 * time.Second
	hostNetworkGrace = 30 * time.Second
	// killTime is for killing what is left of one group, and removing its network.
	killTime = 15 * time.Second
	// returnTime is how long a containerd that is restarting is waited for.
	returnTime  = 10 * time.Second
	podsTimeout = returnTime + podNetworkGrace + hostNetworkGrace + 2*killTime
)

// podsEnded exists once a node that should run no pods has ended them.
var podsEnded = graph.Kind[struct{}]{Name: "endedpods", Awaited: "the pods to stop"}

// podEnder ends the pods in the background, since that takes up to minutes.
type podEnder struct {
	socket string
	// done is nil until it has begun.
	done   chan struct{}
	cancel context.CancelFunc
}

func pods(socket string) graph.Controller {
	e := &podEnder{socket: socket}
	return graph.Controller{
		Name:        podsController,
		Inputs:      graph.Kinds{resources.Settings, resources.Refused, resources.Service},
		Outputs:     graph.Kinds{podsEnded},
		Reconcile:   e.reconcile,
		Stop:        e.end,
		StopTimeout: podsTimeout,
		Outlasts:    []string{resources.Kubelet},
	}
}

func (e *podEnder) reconcile(ctx context.Context, tx *graph.Tx) error {
	run, err := node.Wanted(tx)
	if err != nil {
		return err
	}
	if run {
		if e.done != nil {
			e.cancel()
			e.done = nil
		}
		podsEnded.Delete(tx)
		return nil
	}
	// A kubelet would start them again.
	if _, running := resources.Service.GetID(tx, resources.Kubelet); running {
		return wait.For("%s to stop", resources.Kubelet)
	}
	return e.end(ctx, tx)
}

func (e *podEnder) end(ctx context.Context, tx *graph.Tx) error {
	if e.done == nil {
		_, expected := resources.Service.GetID(tx, resources.Containerd)
		done := make(chan struct{})
		// Stop's context lasts for only one pass.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), podsTimeout)
		e.done, e.cancel = done, cancel
		go func() {
			defer cancel()
			if err := endPodsAt(ctx, e.socket, expected); err != nil {
				slog.Warn("not all pods stopped", "error", err)
			}
			close(done)
			tx.Wake()
		}()
	}
	select {
	case <-e.done:
		podsEnded.Set(tx, struct{}{})
		return nil
	default:
		return wait.For("%s", podsEnded.Awaited)
	}
}

// endPodsAt waits a little for a containerd that is expected to run. Where none
// is expected and none answers, there are no pods.
func endPodsAt(ctx context.Context, socket string, expected bool) error {
	for deadline := time.Now().Add(returnTime); time.Now().Before(deadline) && ctx.Err() == nil; time.Sleep(startPoll) {
		conn, err := connect(socket)
		if err != nil && !expected {
			return nil
		} else if err != nil {
			continue
		}
		if conn.criReady(ctx) {
			err = endPods(ctx, conn.runtime)
			conn.close()
			return err
		}
		conn.close()
	}
	return errors.New("containerd does not answer")
}

// endPods ends host-network pods last, because they are what gives the others
// their network and storage.
func endPods(ctx context.Context, runtime cri.RuntimeServiceClient) error {
	all, err := runtime.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{})
	if err != nil {
		return err
	}
	var podNetwork, hostNetwork []*cri.PodSandbox
	for _, pod := range all.GetItems() {
		// A pod of unknown kind goes with the first.
		status, _ := runtime.PodSandboxStatus(ctx, &cri.PodSandboxStatusRequest{PodSandboxId: pod.GetId()})
		if status.GetStatus().GetLinux().GetNamespaces().GetOptions().GetNetwork() == cri.NamespaceMode_NODE {
			hostNetwork = append(hostNetwork, pod)
		} else {
			podNetwork = append(podNetwork, pod)
		}
	}
	slog.Info("stopping pods", "podNetwork", len(podNetwork), "hostNetwork", len(hostNetwork))
	return errors.Join(endGroup(ctx, runtime, podNetwork, podNetworkGrace), endGroup(ctx, runtime, hostNetwork, hostNetworkGrace))
}

func endGroup(ctx context.Context, runtime cri.RuntimeServiceClient, group []*cri.PodSandbox, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit+killTime)
	defer cancel()
	return together(group, func(pod *cri.PodSandbox) error {
		if err := endPod(ctx, runtime, pod.GetId(), limit); err != nil {
			return fmt.Errorf("pod %s/%s: %w", pod.GetMetadata().GetNamespace(), pod.GetMetadata().GetName(), err)
		}
		return nil
	})
}

func endPod(ctx context.Context, runtime cri.RuntimeServiceClient, id string, limit time.Duration) error {
	running := &cri.ContainerFilter{PodSandboxId: id, State: &cri.ContainerStateValue{State: cri.ContainerState_CONTAINER_RUNNING}}
	containers, listErr := runtime.ListContainers(ctx, &cri.ListContainersRequest{Filter: running})
	stopErr := together(containers.GetContainers(), func(c *cri.Container) error {
		_, err := runtime.StopContainer(ctx, &cri.StopContainerRequest{ContainerId: c.GetId(), Timeout: graceSeconds(c, limit)})
		return err
	})
	// This kills whatever is left.
	_, err := runtime.StopPodSandbox(ctx, &cri.StopPodSandboxRequest{PodSandboxId: id})
	return errors.Join(listErr, stopErr, err)
}

func graceSeconds(c *cri.Container, limit time.Duration) int64 {
	most := int64(limit / time.Second)
	seconds, err := strconv.ParseInt(c.GetAnnotations()[graceAnnotation], 10, 64)
	if err != nil {
		return most
	}
	return min(max(seconds, 0), most)
}

func together[T any](items []T, do func(T) error) error {
	errs := make([]error, len(items))
	var wg sync.WaitGroup
	for i, item := range items {
		wg.Go(func() { errs[i] = do(item) })
	}
	wg.Wait()
	return errors.Join(errs...)
}
