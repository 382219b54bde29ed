// Package staticpod says whether the kubelet would take a manifest. It is a
// process of its own, since Kubernetes' validation is too large for machined.
package staticpod

import (
	"fmt"
	"io"
	"os"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
	podutil "k8s.io/kubernetes/pkg/api/pod"
	"k8s.io/kubernetes/pkg/apis/core"
	_ "k8s.io/kubernetes/pkg/apis/core/install" // Pod, with its defaults
	"k8s.io/kubernetes/pkg/apis/core/validation"
	"k8s.io/kubernetes/pkg/capabilities"
)

// Main reads a manifest from standard input, and prints what is wrong with it on
// the node that its argument names, if anything is.
func Main() int {
	manifest, err := io.ReadAll(os.Stdin)
	if err != nil || len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "Usage: kube static-pod NODE < MANIFEST")
		return 2
	}
	if err := check(os.Args[1], manifest); err != nil {
		fmt.Println(err)
	}
	return 0
}

func check(node string, manifest []byte) error {
	// The kubelet allows privileged containers, and the validation by default does not.
	capabilities.Initialize(capabilities.Capabilities{AllowPrivileged: true})
	pod := &core.Pod{}
	if err := runtime.DecodeInto(serializer.NewCodecFactory(legacyscheme.Scheme, serializer.EnableStrict).UniversalDecoder(), manifest, pod); err != nil {
		return err
	}
	// The kubelet fills these in first.
	pod.Name, pod.Spec.NodeName = pod.Name+"-"+node, node
	if pod.Namespace == "" {
		pod.Namespace = "default"
	}
	options := podutil.GetValidationOptionsFromPodSpecAndMeta(&pod.Spec, nil, &pod.ObjectMeta, nil)
	if faults := validation.ValidatePodCreate(pod, options); len(faults) > 0 {
		return faults.ToAggregate()
	}
	_, resource, err := podutil.HasAPIObjectReference(pod)
	if resource != "" {
		return fmt.Errorf("it refers to %s, and a static pod may use nothing from the Kubernetes API", resource)
	}
	return err
}
