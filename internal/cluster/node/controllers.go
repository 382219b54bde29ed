package node

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/internal/cluster/kubeapi"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
)

// lookAgain follows a lost race, in case the watch is too far behind to tell of the winner.
const lookAgain = time.Second

// Controllers returns the controllers of this node's Node and, on a control plane, of all Nodes.
func Controllers() []graph.Controller {
	return []graph.Controller{
		registration(filepath.Join(layout.RunDir, "node-registered")),
		own("/proc/sys/kernel/random/boot_id"),
		all(unmarkedGrace),
		addresses(),
	}
}

// Wanted reports whether this node should be a Node. The caller has
// resources.Settings and resources.Refused as inputs.
func Wanted(r graph.Reader) (bool, error) {
	settings, err := resources.Settings.Need(r)
	_, refused := resources.Refused.Get(r)
	return settings.Spec.Roles.Kubelet() && !refused, err
}

// watch is a controller's copy of some Nodes, and the client behind it.
type watch[V any] struct {
	client *kubeapi.Client
	mirror *kubeapi.Mirror[V]
}

// items starts the watch if need be.
func (w *watch[V]) items(ctx context.Context, tx *graph.Tx, credentials, selector string, keep func(*corev1.Node) V) (map[string]V, error) {
	files, err := resources.Credentials.NeedID(tx, credentials)
	if err != nil {
		w.stop()
		return nil, err
	}
	if w.mirror == nil {
		// Starting earlier would only run up the watch's back-off.
		if err := needAPIServer(tx); err != nil {
			return nil, err
		}
		if w.client, err = kubeapi.New(files.Kubeconfig); err != nil {
			return nil, err
		}
		w.mirror = kubeapi.Watch(ctx, w.client, kubeapi.Nodes(selector), keep, tx.Wake)
	}
	items, err := w.mirror.Items()
	if err != nil {
		return nil, wait.For("the list of Nodes: %v", err)
	}
	return items, nil
}

func (w *watch[V]) stop() {
	if w.mirror != nil {
		w.mirror.Stop()
		w.client.Close()
		*w = watch[V]{}
	}
}

// patch applies ops, if there are any. Losing a race is no error.
func (w *watch[V]) patch(ctx context.Context, tx *graph.Tx, name string, ops []kubeapi.Op) error {
	if len(ops) == 0 {
		return nil
	}
	err := w.client.Patch(ctx, kubeapi.NodePath(name), ops...)
	if lostRace(err) {
		tx.After(lookAgain)
	} else if err != nil {
		return fmt.Errorf("cannot label Node %s: %w", name, err)
	}
	return nil
}

// lostRace tells a failed test from a Node that would be invalid, which has the same code.
func lostRace(err error) bool {
	code := kubeapi.Code(err)
	return code == http.StatusNotFound || code == http.StatusConflict ||
		code == http.StatusUnprocessableEntity && !strings.Contains(err.Error(), " is invalid")
}

func needAPIServer(r graph.Reader) error {
	if balancer, _ := resources.Balancer.GetID(r, resources.APIServer); len(balancer.Healthy) == 0 {
		return wait.For("a healthy apiserver")
	}
	return nil
}
