package storage

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v13/controller"
)

// provisioner decides for upstream's controller. Its errors become events of the claim or the volume.
type provisioner struct {
	nodes   typedcorev1.NodeInterface
	folders folders
}

// Provision implements controller.Provisioner. The node makes the folder when it
// sees the volume, and its kubelet tries the mount until then.
func (p provisioner) Provision(ctx context.Context, o controller.ProvisionOptions) (*corev1.PersistentVolume, controller.ProvisioningState, error) {
	if err := errors.Join(checkClass(o), checkClaim(o.PVC.Spec)); err != nil {
		return nil, controller.ProvisioningFinished, err
	}
	disk := o.StorageClass.Parameters[diskParameter]
	node, err := p.nodes.Get(ctx, o.SelectedNodeName, metav1.GetOptions{})
	if ignoreNotFound(err) != nil {
		return nil, controller.ProvisioningFinished, err
	}
	if err == nil {
		err = checkNode(node, disk)
	}
	if err != nil {
		return nil, controller.ProvisioningReschedule, err
	}
	volume := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: o.PVName, Labels: map[string]string{nodeLabel: node.Name}},
		Spec: corev1.PersistentVolumeSpec{
			AccessModes:                   o.PVC.Spec.AccessModes,
			Capacity:                      corev1.ResourceList{corev1.ResourceStorage: *o.PVC.Spec.Resources.Requests.Storage()},
			MountOptions:                  o.StorageClass.MountOptions,
			PersistentVolumeReclaimPolicy: *o.StorageClass.ReclaimPolicy,
			// Unlike a hostPath volume, a local one is given to the pod's fsGroup.
			PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: p.folders.path(disk, o.PVName)}},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node.Name}}},
			}}}},
		},
	}
	return volume, controller.ProvisioningFinished, nil
}

func checkClass(o controller.ProvisionOptions) error {
	for key, value := range o.StorageClass.Parameters {
		if key != diskParameter {
			return fmt.Errorf("the class %s has the unknown parameter %q; the only one is %q", o.StorageClass.Name, key, diskParameter)
		}
		if !diskName.MatchString(value) {
			return fmt.Errorf("the class %s has the volume %q; give the name of an extra disk, as the cluster file has it", o.StorageClass.Name, value)
		}
	}
	if o.SelectedNodeName == "" {
		return fmt.Errorf("a local volume is made where its first pod goes; give the class %s volumeBindingMode: WaitForFirstConsumer", o.StorageClass.Name)
	}
	return nil
}

func checkClaim(claim corev1.PersistentVolumeClaimSpec) error {
	switch {
	case slices.Contains(claim.AccessModes, corev1.ReadWriteMany) || slices.Contains(claim.AccessModes, corev1.ReadOnlyMany):
		return errors.New("a local volume is on one node; ask for ReadWriteOnce, which all pods of that node can share, or for ReadWriteOncePod")
	case claim.DataSource != nil || claim.DataSourceRef != nil:
		return errors.New("a local volume starts empty, and cannot be cloned or restored; leave out the claim's data source")
	case claim.Selector != nil:
		return errors.New("a claim with a selector gets no new volume; leave it out, or make a volume that matches")
	}
	return nil
}

func checkNode(node *corev1.Node, disk string) error {
	if _, ok := reportOf(node); !ok {
		return fmt.Errorf("%s makes no local volumes yet; see osctl status", node.Name)
	}
	if disk != "" && !hasDisk(node, disk) {
		return fmt.Errorf("%s has no extra disk %q; limit the class's allowedTopologies to the label %s", node.Name, disk, diskLabelPrefix+disk)
	}
	return nil
}

// Delete implements controller.Provisioner. It holds the volume until its node has
// deleted the folder, or has left the cluster.
func (p provisioner) Delete(ctx context.Context, volume *corev1.PersistentVolume) error {
	name := volume.Labels[nodeLabel]
	if name == "" {
		return fmt.Errorf("the volume lacks the label %s, so no node will delete its folder; give it the node's name", nodeLabel)
	}
	node, err := p.nodes.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return ignoreNotFound(err)
	}
	if r, _ := reportOf(node); !slices.Contains(r.Deleted, volume.UID) {
		return &controller.VolumeInUseError{Reason: fmt.Sprintf("waiting for %s to delete the folder", name)}
	}
	return nil
}
