//go:build pending

// Package pending keeps modules in go.mod until the code that imports them is there.
package pending

import (
	_ "helm.sh/helm/v4/pkg/action"
	_ "helm.sh/helm/v4/pkg/cli"
	_ "helm.sh/helm/v4/pkg/registry"
	_ "sigs.k8s.io/kube-network-policies/pkg/networkpolicy"
	_ "sigs.k8s.io/metrics-server/cmd/metrics-server/app"
	_ "sigs.k8s.io/sig-storage-lib-external-provisioner/v13/controller"
	_ "github.com/anishathalye/porcupine"
)
