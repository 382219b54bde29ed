package deploy

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/keelson-os/keelson/internal/deploy/object"
)

// requestTimeout allows for a webhook that takes all of its 30 seconds.
const requestTimeout = time.Minute

// cluster is the apiserver, for one term of the Lease.
type cluster struct {
	config    *rest.Config
	typed     kubernetes.Interface
	dynamic   dynamic.Interface
	discovery discovery.CachedDiscoveryInterface
	mapper    meta.ResettableRESTMapper
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// connect returns clients that send nothing once the term has ended. Helm goes on working after its context has.
func connect(term context.Context, config *rest.Config) (*cluster, error) {
	c := &cluster{config: rest.CopyConfig(config)}
	c.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if err := term.Err(); err != nil {
				return nil, err
			}
			return next.RoundTrip(r)
		})
	})
	brief := rest.CopyConfig(c.config)
	brief.Timeout = requestTimeout
	typed, err := kubernetes.NewForConfig(brief)
	if err != nil {
		return nil, err
	}
	c.typed, c.discovery = typed, memory.NewMemCacheClient(typed.Discovery())
	c.mapper = restmapper.NewDeferredDiscoveryRESTMapper(c.discovery)
	c.dynamic, err = dynamic.NewForConfig(brief)
	return c, err
}

// collection returns where an object is, and whether its kind has namespaces. With no version it takes any.
func (c *cluster) collection(ref object.Ref, version ...string) (_ dynamic.ResourceInterface, namespaced bool, _ error) {
	mapping, err := c.mapper.RESTMapping(schema.GroupKind{Group: ref.Group, Kind: ref.Kind}, version...)
	if err != nil {
		return nil, false, err
	}
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		return c.dynamic.Resource(mapping.Resource), false, nil
	}
	return c.dynamic.Resource(mapping.Resource).Namespace(ref.Namespace), true, nil
}

// ensureNamespace does nothing for "".
func (c *cluster) ensureNamespace(ctx context.Context, namespace string) error {
	if namespace == "" {
		return nil
	}
	_, err := c.typed.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = c.typed.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, metav1.CreateOptions{FieldManager: name})
	}
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// starting reports whether any Deployment is rolling out. It may bring the kind or the webhook that something lacks.
func (c *cluster) starting(ctx context.Context) bool {
	list, err := c.typed.AppsV1().Deployments("").List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	return err != nil || slices.ContainsFunc(list.Items, func(d appsv1.Deployment) bool {
		return slices.ContainsFunc(d.Status.Conditions, func(c appsv1.DeploymentCondition) bool {
			return c.Type == appsv1.DeploymentProgressing && c.Status == corev1.ConditionTrue && c.Reason != "NewReplicaSetAvailable"
		})
	})
}

// passing reports whether err may end with no change of the declarations, and soon.
func passing(err error) bool {
	if w, ok := errors.AsType[worded](err); ok {
		return w.cause != nil && passing(w.cause)
	}
	for _, is := range []func(error) bool{
		meta.IsNoMatchError, apierrors.IsNotFound, apierrors.IsConflict, apierrors.IsTimeout, apierrors.IsServerTimeout,
		apierrors.IsTooManyRequests, apierrors.IsServiceUnavailable, apierrors.IsUnauthorized,
	} {
		if is(err) {
			return true
		}
	}
	_, network := errors.AsType[net.Error](err)
	// Helm passes some errors on as text, and the apiserver has one code for all that is internal.
	return network || errors.Is(err, io.ErrUnexpectedEOF) || slices.ContainsFunc(
		[]string{"no matches for kind", "failed calling webhook", "etcdserver:", "being terminated", "error looking up service account"},
		func(words string) bool { return strings.Contains(err.Error(), words) })
}

// inNamespace is a cluster as Helm takes it.
type inNamespace struct {
	*cluster
	namespace string
}

func (n inNamespace) ToRESTConfig() (*rest.Config, error)    { return rest.CopyConfig(n.config), nil }
func (n inNamespace) ToRESTMapper() (meta.RESTMapper, error) { return n.mapper, nil }

func (n inNamespace) ToDiscoveryClient() (discovery.CachedDiscoveryInterface, error) {
	return n.discovery, nil
}

func (n inNamespace) ToRawKubeConfigLoader() clientcmd.ClientConfig {
	return clientcmd.NewDefaultClientConfig(clientcmdapi.Config{}, &clientcmd.ConfigOverrides{Context: clientcmdapi.Context{Namespace: n.namespace}})
}
