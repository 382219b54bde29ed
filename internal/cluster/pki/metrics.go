package pki

import (
	"context"
	"crypto"
	"fmt"
	"os"
	"time"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	// MetricsServer is the ID of the certificate with which metrics-server answers the apiservers.
	MetricsServer = "metrics-server"
	// MetricsService is the name of the Service, in kube-system, that it is valid for.
	MetricsService = "keelson-metrics-server"
)

// MetricsServerOwner is mounted into the pod, and so holds no other key.
var MetricsServerOwner = ownerOf(MetricsServer, resources.UserKube)

// MetricsControllers returns the controller that keeps that certificate current on a control plane.
func MetricsControllers(p platform.Platform) []graph.Controller {
	return dated(p, graph.Controller{
		Name:      "metrics-server-certificate",
		Inputs:    graph.Kinds{resources.Config},
		Outputs:   graph.Kinds{resources.Credentials},
		Reconcile: issueForMetrics,
	})
}

func issueForMetrics(_ context.Context, tx *graph.Tx) error {
	cfg, err := resources.Config.Need(tx)
	if err != nil {
		return err
	}
	if !cfg.Settings.Spec.Roles.Has(config.RoleControlPlane) {
		resources.Credentials.DeleteID(tx, MetricsServer)
		return os.RemoveAll(MetricsServerOwner.Dir)
	}
	l := leaf{
		id: MetricsServer, owner: MetricsServerOwner,
		ca:      newAuthority(cfg, cfg.Trust.KubernetesCA, cfg.Secrets.ControlPlane.KubernetesCAKey),
		subject: subject{Name: MetricsService, Hosts: []string{MetricsService + ".kube-system.svc"}, Server: true},
	}
	now := time.Now()
	files, err := l.ensure(now, func(key crypto.PublicKey) ([]byte, error) { return l.ca.sign(l.subject, key, now) })
	if err != nil {
		return fmt.Errorf("the %s certificate: %w", l.id, err)
	}
	resources.Credentials.SetID(tx, l.id, files)
	tx.After(l.ca.checkInterval())
	return nil
}
