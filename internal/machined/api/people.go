package api

import (
	"context"
	"encoding/pem"
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keelson-os/keelson/internal/cluster/pki"
	"github.com/keelson-os/keelson/internal/machined/audit"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	accessv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/access/v1"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// accessServer implements accessv1.AccessServiceServer. The guard lets only people call it, so the node has a config.
type accessServer struct {
	accessv1.UnimplementedAccessServiceServer
	graph *graph.Graph
	log   *audit.Log
}

func (s accessServer) AuditLog(request *accessv1.AuditLogRequest, stream accessv1.AccessService_AuditLogServer) error {
	var from time.Time
	if since := request.GetSince().AsDuration(); since > 0 {
		from = time.Now().Add(-since)
	}
	return failure(s.log.Read(from, func(r *accessv1.AuditRecord) error { return stream.Send(&accessv1.AuditLogResponse{Record: r}) }))
}

func (s accessServer) KubernetesCredential(ctx context.Context, request *accessv1.KubernetesCredentialRequest) (*accessv1.KubernetesCredentialResponse, error) {
	cfg, _ := resources.Config.Get(s.graph)
	// A control plane has this once its clock can be trusted. A date far ahead would make a long-lived certificate.
	if _, issued := resources.Credentials.GetID(s.graph, resources.Admin); !issued && cfg.Secrets.ControlPlane != nil {
		return nil, failure(errors.New("the node issues no certificates yet; see: osctl status"))
	}
	name, role, _ := cfg.Trust.Person(identity.Describe(callerCertificate(ctx)).Key)
	certificate, lifetime, err := pki.SignPerson(cfg, name, role, request.GetPublicKey(), request.GetLifetime().AsDuration())
	if err != nil {
		return nil, failure(err)
	}
	return &accessv1.KubernetesCredentialResponse{Certificate: string(certificate), Lifetime: durationpb.New(lifetime)}, nil
}

func (s accessServer) ServerCertificate(context.Context, *accessv1.ServerCertificateRequest) (*accessv1.ServerCertificateResponse, error) {
	cfg, _ := resources.Config.Get(s.graph)
	cert, err := identity.NamedCertificate(cfg.Secrets.APIKey, cfg.Settings.Node)
	if err != nil {
		return nil, failure(err)
	}
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]})
	return &accessv1.ServerCertificateResponse{Certificate: string(text), ServerName: identity.ServerName(cfg.Settings.Node)}, nil
}
