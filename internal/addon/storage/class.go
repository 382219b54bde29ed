package storage

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedstoragev1 "k8s.io/client-go/kubernetes/typed/storage/v1"
)

const (
	defaultAnnotation     = "storageclass.kubernetes.io/is-default-class"
	betaDefaultAnnotation = "storageclass.beta.kubernetes.io/is-default-class"
)

func newClass(disk string) *storagev1.StorageClass {
	class := &storagev1.StorageClass{
		ObjectMeta:        metav1.ObjectMeta{Name: className},
		Provisioner:       provisionerName,
		ReclaimPolicy:     new(corev1.PersistentVolumeReclaimDelete),
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}
	if disk != "" {
		class.Parameters = map[string]string{diskParameter: disk}
		class.AllowedTopologies = []corev1.TopologySelectorTerm{{
			MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: diskLabelPrefix + disk, Values: []string{"true"}}},
		}}
	}
	return class
}

// keepClass makes our class, and has it be the default unless another is. It steps
// back by dropping the annotation, so "false" is the user's word, and stands.
func keepClass(ctx context.Context, api typedstoragev1.StorageClassInterface, all []*storagev1.StorageClass, disk string) error {
	wanted := newClass(disk)
	var held *storagev1.StorageClass
	if i := slices.IndexFunc(all, func(c *storagev1.StorageClass) bool { return c.Name == className }); i >= 0 {
		held = all[i].DeepCopy()
		wanted.Labels, wanted.Annotations = held.Labels, maps.Clone(held.Annotations)
	}
	if wanted.Annotations[defaultAnnotation] != "false" {
		metav1.SetMetaDataAnnotation(&wanted.ObjectMeta, defaultAnnotation, "true")
		if slices.ContainsFunc(all, otherDefault) {
			delete(wanted.Annotations, defaultAnnotation)
		}
	}
	var err error
	switch {
	case held == nil:
		_, err = api.Create(ctx, wanted, metav1.CreateOptions{})
	case held.Provisioner != provisionerName || !maps.Equal(held.Parameters, wanted.Parameters):
		// These cannot be changed. Volumes do not depend on their class once they are made.
		if err = api.Delete(ctx, className, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &held.UID}}); err == nil {
			_, err = api.Create(ctx, wanted, metav1.CreateOptions{})
		}
	case !maps.Equal(held.Annotations, wanted.Annotations):
		held.Annotations = wanted.Annotations
		_, err = api.Update(ctx, held, metav1.UpdateOptions{})
	}
	return err
}

func otherDefault(class *storagev1.StorageClass) bool {
	return class.Name != className && (class.Annotations[defaultAnnotation] == "true" || class.Annotations[betaDefaultAnnotation] == "true")
}
