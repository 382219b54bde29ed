package loadbalancer

import (
	"context"
	"net/http"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/keelson-os/keelson/internal/addon"
)

const (
	// checkup is how often a node looks at its own health and its links.
	checkup     = 5 * time.Second
	proxyHealth = "http://127.0.0.1:10256/healthz"
)

// speak is the node part.
func speak(ctx context.Context, env *addon.Env) error {
	pool := env.Addons.LoadBalancer.Ranges()
	if len(pool) == 0 {
		return nil
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	services, endpoints := env.Informers.Core().V1().Services(), env.Informers.Discovery().V1().EndpointSlices()
	changed, err := follow(ctx, env, services.Informer(), endpoints.Informer())
	if err != nil {
		return err
	}
	served, health, healths := byEndpoints(endpoints.Lister()), examine(ctx, env, doubtful), make(chan fitness)
	go keepExamining(ctx, env, health, healths)
	duties := make(chan map[netip.Addr]duty)
	go func() {
		defer close(duties)
		for pause(ctx, breather) == nil {
			all, _ := services.Lister().List(labels.Everything())
			duties <- dutiesOf(all, pool.Has, func(s *corev1.Service) fitness {
				if !served(s, env.Node) {
					return unfit
				}
				return health
			})
			select {
			case <-ctx.Done():
			case <-changed:
			case health = <-healths:
			}
		}
	}()
	newSpeaker(env.Node, newRecorder(ctx, env)).run(duties)
	return nil
}

// dutiesOf goes by the node's own pool, so that no status can make it answer for a router.
func dutiesOf(services []*corev1.Service, inPool func(netip.Addr) bool, rate func(*corev1.Service) fitness) map[netip.Addr]duty {
	duties := map[netip.Addr]duty{}
	for _, s := range services {
		for _, addr := range addressesOf(s) {
			if ours(s) && reasonOf(s) == fromPool && inPool(addr) {
				duties[addr] = duty{s, rate(s)}
			}
		}
	}
	return duties
}

// keepExamining sends each change.
func keepExamining(ctx context.Context, env *addon.Env, last fitness, changes chan<- fitness) {
	for pause(ctx, checkup) == nil {
		if now := examine(ctx, env, last); now != last {
			select {
			case <-ctx.Done():
			case changes <- now:
			}
			last = now
		}
	}
}

// examine asks for the Node each time, since a watch does not show that it is cut off.
func examine(ctx context.Context, env *addon.Env, last fitness) fitness {
	ctx, cancel := context.WithTimeout(ctx, checkup/2)
	defer cancel()
	switch node, err := env.Client.CoreV1().Nodes().Get(ctx, env.Node, metav1.GetOptions{ResourceVersion: "0"}); {
	case err != nil:
		return min(last, doubtful)
	case isExcluded(node):
		return unfit
	case !isReady(node), env.Network.KubeProxy && !proxyIsCurrent(ctx):
		return doubtful
	}
	return fit
}

func proxyIsCurrent(ctx context.Context) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, proxyHealth, nil)
	if err != nil {
		return false
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return false
	}
	_ = response.Body.Close()
	return response.StatusCode == http.StatusOK
}
