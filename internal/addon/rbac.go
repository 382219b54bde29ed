package addon

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"
)

// regrant is how long a rule that someone changed or deleted may stay so.
const regrant = 10 * time.Minute

// clusterPart puts the add-on's rights around its cluster part.
func (h *host) clusterPart(a Addon) Part {
	return Part{
		Run: func(ctx context.Context, env *Env) error {
			if err := h.grant(ctx, a); err != nil {
				return err
			}
			ctx, stop := context.WithCancel(ctx)
			defer stop()
			go h.keepGranted(ctx, a)
			if a.Cluster.Run != nil {
				if err := a.Cluster.Run(ctx, env); err != nil {
					return err
				}
			}
			<-ctx.Done()
			return nil
		},
		Remove: func(ctx context.Context, env *Env) error {
			// The rules go last, so without them nothing is left.
			if granted, err := h.anyGranted(ctx, a); !granted {
				return err
			}
			if a.Cluster.Remove != nil {
				if err := h.grant(ctx, a); err != nil {
					return err
				}
				if err := a.Cluster.Remove(ctx, env); err != nil {
					return err
				}
			}
			return h.eachRule(a, func(c rest.Interface) *rest.Request { return c.Delete() }, func(r *rest.Request, _ string) error {
				return ignoreNotFound(r.Do(ctx).Error())
			})
		},
	}
}

func (h *host) grant(ctx context.Context, a Addon) error {
	return h.eachRule(a, func(c rest.Interface) *rest.Request { return c.Patch(types.ApplyPatchType) }, func(r *rest.Request, rule string) error {
		return r.Param("fieldManager", "keelson").Param("force", "true").Body([]byte(rule)).Do(ctx).Error()
	})
}

func (h *host) keepGranted(ctx context.Context, a Addon) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(regrant):
		}
		if err := h.grant(ctx, a); err != nil {
			slog.Warn("cannot restore the add-on's rights", "addon", a.Name, "error", err)
		}
	}
}

func (h *host) anyGranted(ctx context.Context, a Addon) (granted bool, err error) {
	err = h.eachRule(a, rest.Interface.Get, func(r *rest.Request, _ string) error {
		err := r.Do(ctx).Error()
		granted = granted || err == nil
		return ignoreNotFound(err)
	})
	return granted, err
}

// eachRule calls do with a request for each object of the add-on's manifest.
func (h *host) eachRule(a Addon, verb func(rest.Interface) *rest.Request, do func(r *rest.Request, rule string) error) error {
	for rule := range strings.SplitSeq(a.RBAC, "\n---\n") {
		var head metav1.PartialObjectMetadata
		if err := yaml.Unmarshal([]byte(rule), &head); err != nil {
			return err
		}
		request := verb(h.admin.RbacV1().RESTClient()).NamespaceIfScoped(head.Namespace, head.Namespace != "")
		if err := do(request.Resource(strings.ToLower(head.Kind)+"s").Name(head.Name), rule); err != nil {
			return fmt.Errorf("the %s %s: %w", head.Kind, head.Name, err)
		}
	}
	return nil
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
