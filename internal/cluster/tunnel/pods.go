package tunnel

import (
	"context"

	"github.com/keelson-os/keelson/internal/cluster/kubeapi"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// podWatch keeps Tunnel.pods, in the one mode that needs them.
type podWatch struct {
	*Tunnel
	// credentials is the ID of those in use, and empty while nothing is watched.
	credentials string
	client      *kubeapi.Client
}

func (w *podWatch) reconcile(ctx context.Context, tx *graph.Tx) error {
	settings, _ := resources.Settings.Get(tx)
	_, refused := resources.Refused.Get(tx)
	var credentials, selector string
	switch roles := settings.Spec.Roles; {
	case refused || !roles.Kubelet() || settings.Network.Tunnel != config.TunnelCluster:
	case roles.Has(config.RoleControlPlane):
		credentials, selector = resources.Admin, "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
	default:
		credentials, selector = resources.KubeletClient, "spec.nodeName="+settings.Node
	}
	if credentials == w.credentials {
		return nil
	}
	w.replace(nil, nil)
	w.credentials = ""
	if credentials == "" {
		return nil
	}
	files, err := resources.Credentials.NeedID(tx, credentials)
	if err != nil {
		return err
	}
	client, err := kubeapi.New(files.Kubeconfig)
	if err != nil {
		return err
	}
	w.replace(client, kubeapi.Watch(ctx, client, kubeapi.Pods(selector), keepPod, w.notify))
	w.credentials = credentials
	return nil
}

func (w *podWatch) replace(client *kubeapi.Client, pods *kubeapi.Mirror[pod]) {
	w.mu.Lock()
	old := w.pods
	w.pods = pods
	w.mu.Unlock()
	if old != nil {
		old.Stop()
		w.client.Close()
	}
	w.client = client
	w.notify()
}
