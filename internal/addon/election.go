package addon

import (
	"context"
	"log/slog"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

const (
	leaseName     = "keelson-addons"
	leaseDuration = 15 * time.Second
	leaseRenewal  = 10 * time.Second
	leaseRetry    = 2 * time.Second
)

// campaign runs the cluster parts whenever this node is elected. It returns when
// ctx ends or, if all add-ons are off, once they are removed.
func (h *host) campaign(ctx context.Context) {
	ctx, retire := context.WithCancel(ctx)
	defer retire()
	for ctx.Err() == nil {
		h.term(ctx, func(ctx context.Context) {
			h.runParts(ctx, "cluster", h.cluster, h.clusterPart)
			if !h.anyOn() && ctx.Err() == nil {
				retire()
			}
			<-ctx.Done()
		})
	}
}

// term waits to be elected and calls lead. The Lease is given up only after lead has returned.
// It names the node and not the process, so a control plane that comes back takes up its own at once.
func (h *host) term(ctx context.Context, lead func(context.Context)) {
	// A lone control plane would only lose its term when the machine is too busy to renew it.
	if h.settings.Alone {
		lead(ctx)
		return
	}
	election, resign := context.WithCancel(context.WithoutCancel(ctx))
	elected, over := make(chan context.Context, 1), make(chan struct{})
	go func() {
		defer close(over)
		leaderelection.RunOrDie(election, leaderelection.LeaderElectionConfig{
			Lock: &resourcelock.LeaseLock{
				LeaseMeta:  metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: leaseName},
				Client:     h.admin.CoordinationV1(),
				LockConfig: resourcelock.ResourceLockConfig{Identity: h.settings.Node},
			},
			LeaseDuration: leaseDuration, RenewDeadline: leaseRenewal, RetryPeriod: leaseRetry,
			ReleaseOnCancel: true,
			Callbacks: leaderelection.LeaderCallbacks{
				OnStartedLeading: func(term context.Context) { elected <- term },
				OnStoppedLeading: func() {},
			},
		})
	}()
	select {
	case term := <-elected:
		slog.Info("elected to run the add-ons' cluster parts")
		term, end := context.WithCancel(term)
		unhook := context.AfterFunc(ctx, end)
		lead(term)
		unhook()
		end()
	case <-over:
	case <-ctx.Done():
	}
	resign()
	<-over
}
