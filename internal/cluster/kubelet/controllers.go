package kubelet

import (
	"cmp"
	"context"
	"path/filepath"

	"github.com/keelson-os/keelson/internal/cluster/containerd"
	"github.com/keelson-os/keelson/internal/cluster/node"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/service"
)

const (
	stateDir = "/var/lib/kubelet"
	certDir  = stateDir + "/pki"
)

// Controllers returns the controllers of the kubelet's spec, its client certificate and its static pods.
func Controllers(p platform.Platform) []graph.Controller {
	cert := clientCert{
		pair:       filepath.Join(certDir, "kubelet-client-current.pem"),
		kubeconfig: filepath.Join(layout.RunDir, "kubelet-client.kubeconfig"),
	}
	return []graph.Controller{staticPods(staticPodDir, validatePod), daemon(p, cert), cert.controller()}
}

func daemon(p platform.Platform, cert clientCert) graph.Controller {
	return graph.Controller{
		Name: resources.Kubelet,
		Inputs: graph.Kinds{
			resources.Settings, resources.Refused, resources.Addresses, resources.Host, resources.Sysctls,
			resources.Credentials, resources.Service, containerd.SystemImage, node.Registration, resources.TrustedClock, resources.VolumesMounted,
			resources.Cluster,
		},
		Outputs: graph.Kinds{resources.ServiceSpec},
		Reconcile: func(_ context.Context, tx *graph.Tx) error {
			if run, err := node.Wanted(tx); err != nil {
				return err
			} else if !run {
				resources.ServiceSpec.SetID(tx, resources.Kubelet, resources.Spec{Off: true})
				return nil
			}
			f, err := gather(tx, p)
			if err != nil {
				return err
			}
			s, err := spec(f)
			if err != nil {
				return err
			}
			// The registration stands for a healthy apiserver too. Without one the
			// kubelet would back off, by up to seven seconds.
			if err := cmp.Or(need(tx, containerd.SystemImage), need(tx, resources.Host), need(tx, resources.Sysctls), need(tx, node.Registration)); err != nil {
				return err
			}
			s.Stamp = afresh(tx, f)
			if err := cmp.Or(needVolumes(tx, f), cert.followClock(tx, &s, f.bootstrap), cert.followRotation(tx, s, f.bootstrap)); err != nil {
				return err
			}
			if status, _ := resources.Service.GetID(tx, resources.Kubelet); status.PID == 0 {
				if err := cert.discardUnfit(f.settings.Node, f.bootstrap.CA); err != nil {
					return err
				}
			}
			resources.ServiceSpec.SetID(tx, resources.Kubelet, s)
			return dropCheckpoints(stateDir, f.settings.Spec.Kubelet)
		},
		Stop: func(_ context.Context, tx *graph.Tx) error { return service.Off(tx, resources.Kubelet) },
	}
}

// needVolumes keeps pods from writing to DATA where a disk is about to be mounted.
func needVolumes(tx *graph.Tx, f facts) error {
	if len(f.settings.Spec.Volumes) == 0 {
		return nil
	}
	return need(tx, resources.VolumesMounted)
}

func need[T any](tx *graph.Tx, kind graph.Kind[T]) error {
	_, err := kind.Need(tx)
	return err
}

func gather(tx *graph.Tx, p platform.Platform) (facts, error) {
	settings, settingsErr := resources.Settings.Need(tx)
	addresses, addressErr := resources.Addresses.Need(tx)
	bootstrap, bootstrapErr := resources.Credentials.NeedID(tx, resources.KubeletBootstrap)
	serving, servingErr := resources.Credentials.NeedID(tx, resources.KubeletServing)
	err := cmp.Or(settingsErr, addressErr, bootstrapErr, servingErr)
	return facts{
		settings: settings, addresses: addresses.Node, serving: serving, bootstrap: bootstrap,
		hardware: p.Hardware, memoryMiB: platform.MemoryMiB(),
	}, err
}
