package storage

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v13/controller"

	"github.com/keelson-os/keelson/internal/addon"
)

// finalizer is upstream's. It holds a volume that is deleted before its claim, so that its folder still goes.
const finalizer = "external-provisioner.volume.kubernetes.io/finalizer"

func runCluster(ctx context.Context, env *addon.Env) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	// The informers are this call's own: upstream's controller ends the process if it finds its index in one.
	factory := informers.NewSharedInformerFactoryWithOptions(env.Client, 0, informers.WithTransform(func(object any) (any, error) {
		if head, err := meta.Accessor(object); err == nil {
			head.SetManagedFields(nil)
		}
		return object, nil
	}))
	classes := factory.Storage().V1().StorageClasses()
	backOff := func() workqueue.TypedRateLimiter[string] {
		return workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstRetry, lastRetry)
	}
	volumes := controller.NewProvisionController(ctx, env.Client, provisionerName, provisioner{env.Client.CoreV1().Nodes(), nodeFolders},
		controller.LeaderElection(false), controller.AddFinalizer(true), controller.ResyncPeriod(0),
		// A node may be down for any time, so nothing is given up.
		controller.RateLimiter(backOff()), controller.CreateProvisionedPVLimiter(backOff()),
		controller.FailedProvisionThreshold(0), controller.FailedDeleteThreshold(0),
		controller.ClaimsInformer(factory.Core().V1().PersistentVolumeClaims().Informer()),
		controller.VolumesInformer(factory.Core().V1().PersistentVolumes().Informer()),
		controller.ClassesInformer(classes.Informer()),
	)
	factory.Start(ctx.Done())
	go volumes.Run(ctx)
	return follow(ctx, func() bool {
		all, err := classes.Lister().List(labels.Everything())
		if err == nil {
			err = keepClass(ctx, env.Client.StorageV1().StorageClasses(), all, env.Addons.Storage.Volume)
		}
		// These three say only that the cache was behind.
		if err == nil || apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
			env.Notify()
		} else {
			env.Notify(fmt.Sprintf("The StorageClass %s cannot be written: %v", className, err))
		}
		return err == nil
	}, classes.Informer())
}

// removeCluster keeps the volumes, and lets go of them, so that they can be deleted by hand.
func removeCluster(ctx context.Context, env *addon.Env) error {
	if err := env.Client.StorageV1().StorageClasses().Delete(ctx, className, metav1.DeleteOptions{}); ignoreNotFound(err) != nil {
		return err
	}
	api := env.Client.CoreV1().PersistentVolumes()
	volumes, err := api.List(ctx, metav1.ListOptions{LabelSelector: nodeLabel})
	if err != nil {
		return err
	}
	release := fmt.Appendf(nil, `{"metadata":{"$deleteFromPrimitiveList/finalizers":[%q]}}`, finalizer)
	for _, volume := range volumes.Items {
		if slices.Contains(volume.Finalizers, finalizer) {
			if _, err := api.Patch(ctx, volume.Name, types.StrategicMergePatchType, release, metav1.PatchOptions{}); ignoreNotFound(err) != nil {
				return err
			}
		}
	}
	return nil
}
