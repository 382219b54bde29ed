package loadbalancer

import (
	"context"
	_ "embed"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"

	"github.com/keelson-os/keelson/internal/addon"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

//go:embed rbac.yaml
var rbac string

// Addon describes the add-on. A node keeps nothing that outlasts the process.
var Addon = addon.Addon{
	Name:    "loadBalancer",
	On:      func(a config.Addons) bool { return a.LoadBalancer.On() },
	RBAC:    rbac,
	Node:    addon.Part{Run: speak},
	Cluster: addon.Part{Run: assign, Remove: withdraw},
}

// follow waits for the informers, and signals their changes until ctx ends.
func follow(ctx context.Context, env *addon.Env, informers ...cache.SharedIndexInformer) (<-chan struct{}, error) {
	changed := make(chan struct{}, 1)
	signal := func(any) {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	for _, informer := range informers {
		handler, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
			AddFunc: signal, DeleteFunc: signal, UpdateFunc: func(_, now any) { signal(now) },
		})
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { _ = informer.RemoveEventHandler(handler) })
	}
	return changed, env.Sync(ctx, informers...)
}

// newRecorder posts Events until ctx ends.
func newRecorder(ctx context.Context, env *addon.Env) record.EventRecorder {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: env.Client.CoreV1().Events("")})
	return broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "load-balancer", Host: env.Node})
}
