package kubelet

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func TestStaticPodsFollowTheConfig(t *testing.T) {
	type images = map[string]string
	dir := filepath.Join(t.TempDir(), "pods")
	for _, step := range []struct {
		what        string
		role        config.Role
		given, want images
		checks      int
		fault       string
	}{
		{"two are added", config.RoleWorker, images{"a": "v1", "b": "v1"}, images{"a": "v1", "b": "v1"}, 2, ""},
		{"a new machined", config.RoleWorker, images{"a": "v1", "b": "v1"}, images{"a": "v1", "b": "v1"}, 0, ""},
		{"a bad manifest", config.RoleWorker, images{"a": "bad", "b": "v2"}, images{"a": "v1", "b": "v2"}, 2, "static pod a cannot run: no good on n1"},
		{"one is removed", config.RoleWorker, images{"b": "v2"}, images{"b": "v2"}, 0, ""},
		{"the kubelet goes", config.RoleEtcd, images{"b": "v2"}, images{}, 0, ""},
	} {
		checks := 0
		source, do := graphtest.Source(resources.Settings)
		g, stop := graphtest.Run(t, source, staticPods(dir, func(_ context.Context, node string, manifest []byte) (string, error) {
			if checks++; bytes.Contains(manifest, []byte("bad")) {
				return "no good on " + node, nil
			}
			return "", nil
		}))
		n := config.Node{Roles: config.Roles{step.role}, StaticPods: map[string]json.RawMessage{}}
		for name, image := range step.given {
			n.StaticPods[name] = fmt.Appendf(nil, `{"spec": {"containers": [{"image": %q}]}}`, image)
		}
		do(func(tx *graph.Tx) {
			resources.Settings.Set(tx, document.Settings{Header: document.Header{Node: "n1"}, Spec: n})
		})
		graphtest.Await(t, g, "a pass", g.Settled)
		waits := fmt.Sprint(g.Waiting())
		stop()
		got := images{}
		for _, entry := range must(os.ReadDir(dir)) {
			var pod corev1.Pod
			must(0, json.Unmarshal(must(os.ReadFile(filepath.Join(dir, entry.Name()))), &pod))
			got[pod.Name] = pod.Spec.Containers[0].Image
		}
		// A refused manifest is checked again in each pass.
		if !maps.Equal(got, step.want) || (checks != step.checks && step.fault == "") || !strings.Contains(waits, step.fault) || (waits == "[]") != (step.fault == "") {
			t.Errorf("%s: got %v after %d checks, and the waits %s", step.what, got, checks, waits)
		}
	}
}

func TestACheckpointGoesWithItsPolicy(t *testing.T) {
	for _, c := range []struct {
		saved  string
		custom config.Kubelet
		kept   bool
	}{
		{"none", config.Kubelet{}, true},
		{"static", config.Kubelet{}, false},
		{"none", config.Kubelet{Config: []byte(`{"cpuManagerPolicy": "static"}`)}, false},
		{"static", config.Kubelet{Config: []byte(`{"cpuManagerPolicy": "none"}`), Args: map[string]string{"cpu-manager-policy": "static"}}, true},
	} {
		dir := t.TempDir()
		file := filepath.Join(dir, "cpu_manager_state")
		must(0, os.WriteFile(file, fmt.Appendf(nil, `{"policyName": %q}`, c.saved), 0o600))
		must(0, dropCheckpoints(dir, c.custom))
		if _, err := os.Stat(file); (err == nil) != c.kept {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
