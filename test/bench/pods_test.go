package bench

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/test/harness"
)

// createPod leaves the pod to the scheduler. Its image is the sandbox's, which both systems have from the start.
func (s *site) createPod(name, node string) error {
	_, err := s.client.CoreV1().Pods(metav1.NamespaceDefault).Create(s.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PodSpec{
			NodeSelector: map[string]string{corev1.LabelHostname: node},
			Containers:   []corev1.Container{{Name: "main", Image: layout.SystemImage}},
		},
	}, metav1.CreateOptions{})
	return err
}

func (s *site) runFirstPod() {
	s.await("a pod to be accepted", func() error { return s.createPod("first", "cp1") })
	s.await("the pod to run", func() error {
		var pod corev1.Pod
		err := s.get(harness.Namespace+"/pods/first", &pod)
		if err == nil && pod.Status.Phase != corev1.PodRunning {
			return fmt.Errorf("it is %s: %+v", pod.Status.Phase, pod.Status)
		}
		return err
	})
}

// timePods creates pods all at once, and returns the seconds until each was seen to run.
func (s *site) timePods(count int, node string) (seconds []float64) {
	ctx, cancel := context.WithTimeout(s.Context(), s.Patience)
	defer cancel()
	pods := s.client.CoreV1().Pods(metav1.NamespaceDefault)
	before, err := pods.List(ctx, metav1.ListOptions{})
	s.Must(err)
	// An apiserver ends a watch that falls behind, and expects its client to go on from where it was.
	watch, err := watchtools.NewRetryWatcherWithContext(ctx, before.ResourceVersion, &cache.ListWatch{WatchFuncWithContext: pods.Watch})
	s.Must(err)
	defer watch.Stop()
	start := time.Now()
	var creating errgroup.Group
	for i := range count {
		creating.Go(func() error { return s.createPod(fmt.Sprint("many-", i), node) })
	}
	running := map[string]bool{}
	for event := range watch.ResultChan() {
		pod, ok := event.Object.(*corev1.Pod)
		if !ok {
			s.t.Fatalf("the watch failed: %+v", event.Object)
		}
		if pod.Status.Phase == corev1.PodRunning && pod.Spec.NodeName == node && !running[pod.Name] {
			running[pod.Name] = true
			if seconds = append(seconds, time.Since(start).Seconds()); len(seconds) == count {
				break
			}
		}
	}
	s.Must(creating.Wait())
	if len(seconds) < count {
		s.t.Fatalf("the watch ended with %d of %d pods running", len(seconds), count)
	}
	return seconds
}
