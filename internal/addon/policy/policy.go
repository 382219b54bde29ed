package policy

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/kube-network-policies/pkg/networkpolicy"

	"github.com/keelson-os/keelson/internal/addon"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

//go:embed rbac.yaml
var rbac string

// Addon is the add-on networkPolicy.
var Addon = addon.Addon{
	Name: "networkPolicy",
	On:   func(a config.Addons) bool { return a.NetworkPolicy.On() },
	RBAC: rbac,
	Node: addon.Part{
		Run:    enforcer{bootIDFile: "/proc/sys/kernel/random/boot_id", probe: probeQueue, clear: removeTable, enforce: enforce}.run,
		Remove: func(context.Context, *addon.Env) error { return removeTable() },
	},
}

const notEnforced = "NetworkPolicies are not enforced"

// enforcer decides when to enforce. Its functions are those that touch the kernel.
type enforcer struct {
	bootIDFile   string
	probe, clear func() error
	enforce      func(context.Context, *addon.Env) error
}

func (e enforcer) run(ctx context.Context, env *addon.Env) error {
	if err := e.probe(); errors.Is(err, errNoQueue) {
		env.Notify(notEnforced + ": the kernel lacks nft_queue.")
		<-ctx.Done()
		return nil
	} else if err != nil {
		return fmt.Errorf("policies are not enforced: %w", err)
	}
	bootID, err := os.ReadFile(e.bootIDFile)
	if err != nil {
		return err
	}
	env.Notify(fmt.Sprintf("%s until the kubelet has posted the node's addresses %v.", notEnforced, env.Addresses))
	if err := awaitPosted(ctx, env, strings.TrimSpace(string(bootID))); err != nil {
		return err
	}
	env.Notify(notEnforced + " until the node can read them from the apiserver.")
	if err := e.awaitPolicy(ctx, env); err != nil {
		return err
	}
	return e.enforce(ctx, env)
}

// awaitPolicy spares a cluster without policies a watch on every pod from every node.
func (e enforcer) awaitPolicy(ctx context.Context, env *addon.Env) error {
	policies := env.Client.NetworkingV1().NetworkPolicies(metav1.NamespaceAll)
	source := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{
		ListWithContextFunc:  func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return policies.List(ctx, o) },
		WatchFuncWithContext: policies.Watch,
	}, env.Client)
	_, err := watchtools.UntilWithSync(ctx, source, &networkingv1.NetworkPolicy{}, func(store cache.Store) (bool, error) {
		if len(store.ListKeys()) > 0 {
			return true, nil
		}
		env.Notify()
		// The last policy may have gone while no process was there to see it.
		return false, e.clear()
	}, func(watch.Event) (bool, error) { return true, nil })
	return err
}

// enforce leaves the library running when ctx ends, and the process with it.
// Told to stop, it would delete its table, and every restart would let all traffic through.
func enforce(ctx context.Context, env *addon.Env) error {
	forever, stop := context.WithCancel(context.WithoutCancel(ctx))
	// The library adds indexes, which it cannot do twice, so each attempt has informers of its own.
	factory := informers.NewSharedInformerFactoryWithOptions(env.Client, 0, informers.WithTransform(trim))
	controller, err := networkpolicy.NewController(env.Client,
		factory.Networking().V1().NetworkPolicies(), factory.Core().V1().Namespaces(), trimmedPods{factory.Core().V1().Pods()},
		nil, nil, nil, nil,
		// NRI stays on although containerd's is off by default: without it the
		// library crashes on the first packet to an address that is no pod's.
		networkpolicy.Config{NodeName: env.Node, NFTableName: tableName, QueueID: queueID})
	if err != nil {
		stop()
		return err
	}
	factory.Start(forever.Done())
	failed := make(chan error, 1)
	go func() {
		defer stop()
		failed <- controller.Run(forever)
	}()
	factory.WaitForCacheSync(ctx.Done())
	if ctx.Err() == nil {
		slog.Info("enforcing NetworkPolicies")
		env.Notify()
	}
	select {
	case err := <-failed:
		return fmt.Errorf("policies are not enforced: %w", err)
	case <-ctx.Done():
		return nil
	}
}
