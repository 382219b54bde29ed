package api

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/machined/config"
	"github.com/keelson-os/keelson/internal/machined/disk"
	"github.com/keelson-os/keelson/internal/machined/resources"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// maxOrigin bounds what a caller can put in the history.
const maxOrigin = 64

func wireState(s *config.State) *machinev1.ConfigState {
	return &machinev1.ConfigState{
		Kept: s.Config.Kept().Generation, Highest: s.Highest, Tried: s.Tried, Unconfirmed: s.Unconfirmed,
		Staged: s.Staged, Undone: s.Undone, UndoneReason: s.Reason,
	}
}

// reportConfig keeps a node from being ready while cfg is on trial, or is not its latest.
func (m *Machine) reportConfig(cfg *document.Config, reply *machinev1.StatusResponse) {
	state, reason := m.Config.State(), ""
	if reply.Deploy = m.deployState(); state != nil {
		reply.Config = wireState(state)
	}
	switch {
	case cfg == nil:
		return
	case state == nil || state.Config != cfg:
		reason = "the controllers to take in the config"
	case state.Unconfirmed:
		reason = fmt.Sprintf("osctl apply-config to confirm generation %d", state.Tried)
	case state.Tried != 0:
		reason = fmt.Sprintf("generation %d to pass its trial", state.Tried)
	default:
		return
	}
	reply.WaitingFor = append(reply.WaitingFor, &machinev1.Wait{Controller: "config", Reason: reason})
}

// GetConfig implements machinev1.MachineServiceServer.
func (m *Machine) GetConfig(context.Context, *machinev1.GetConfigRequest) (*machinev1.GetConfigResponse, error) {
	state := m.Config.State()
	if state == nil {
		return &machinev1.GetConfigResponse{}, nil
	}
	cfg := state.Config
	return &machinev1.GetConfigResponse{
		Trust: cfg.Bundle.Trust, Settings: cfg.Bundle.Settings, Pending: state.Pending, State: wireState(state),
		SecretsGeneration: cfg.Secrets.Generation, SecretsDigest: document.Digest(cfg.Secrets), Recovers: true,
	}, nil
}

func changeOf(request *machinev1.ApplyConfigRequest) (config.Change, error) {
	how := config.Change{Stage: request.GetStage(), Origin: request.GetOrigin(), Terms: config.Terms{
		Confirm: time.Duration(request.GetConfirmSeconds()) * time.Second,
		Ready:   time.Duration(request.GetReadySeconds()) * time.Second,
	}}
	switch {
	case how.Stage && how.Terms != config.Terms{}:
		return how, errors.New("settings are either staged or tried; ask for one of the two")
	case len(how.Origin) > maxOrigin:
		return how, fmt.Errorf("the origin is longer than %d bytes", maxOrigin)
	}
	return how, nil
}

// ApplyConfig implements machinev1.MachineServiceServer.
func (m *Machine) ApplyConfig(ctx context.Context, request *machinev1.ApplyConfigRequest) (*machinev1.ApplyConfigResponse, error) {
	update := document.Bundle{Trust: request.GetTrust(), Secrets: request.GetSecrets(), Settings: request.GetSettings()}
	how, err := changeOf(request)
	if err != nil {
		return nil, notApplied(err)
	}
	// Nodes count these generations apart, so a signer could else bring one another node's older document.
	if _, configured := resources.Config.Get(m.Graph); configured && len(update.Trust)+len(update.Secrets) > 0 {
		if err := requireAdmin(ctx, m.Graph); err != nil {
			return nil, err
		}
	}
	// Leaving etcd cannot be undone, so it comes between a check of the update and its storing.
	check := how
	check.DryRun = true
	next, changed, err := m.Config.Apply(ctx, update, check)
	if err != nil {
		return nil, notApplied(err)
	}
	if m.Installer != nil {
		return m.install(ctx, next, request.GetDryRun())
	}
	if changed {
		if err := m.leaveEtcdFor(ctx, next, request.GetDryRun()); err != nil {
			return nil, failure(err)
		}
	}
	if changed && !request.GetDryRun() {
		return m.take(ctx, update, next, how, request.GetTakeTurn())
	}
	return &machinev1.ApplyConfigResponse{Changed: changed, Generation: next.Settings.Generation}, nil
}

func (m *Machine) take(ctx context.Context, update document.Bundle, next *document.Config, how config.Change, turn bool) (*machinev1.ApplyConfigResponse, error) {
	// A revocation never waits, not even while other links are on trial.
	if state := m.Config.State(); state != nil && !how.Stage && next.Settings.Generation != state.Config.Kept().Generation {
		done, err := m.turnFor(ctx, next, turn)
		if err != nil {
			return nil, err
		}
		defer done()
	}
	// The turn must last until the graph has the config, even if the caller is cut off.
	next, changed, err := m.Config.Apply(context.WithoutCancel(ctx), update, how)
	if err != nil {
		return nil, notApplied(err)
	}
	return &machinev1.ApplyConfigResponse{Changed: changed, Generation: next.Settings.Generation}, nil
}

func notApplied(err error) error {
	switch {
	case errors.Is(err, disk.ErrReformatting):
		return status.Error(codes.Unavailable, err.Error())
	case errors.Is(err, config.ErrStorage):
		return failure(err)
	}
	return status.Error(codes.InvalidArgument, err.Error())
}

// ConfirmConfig implements machinev1.MachineServiceServer.
func (m *Machine) ConfirmConfig(_ context.Context, request *machinev1.ConfirmConfigRequest) (*machinev1.ConfirmConfigResponse, error) {
	return &machinev1.ConfirmConfigResponse{}, failure(m.Config.Confirm(request.GetGeneration()))
}

// ConfigHistory implements machinev1.MachineServiceServer.
func (m *Machine) ConfigHistory(context.Context, *machinev1.ConfigHistoryRequest) (*machinev1.ConfigHistoryResponse, error) {
	records, err := m.Config.History()
	if err != nil {
		return nil, failure(fmt.Errorf("%w; the next change of the config starts a new history", err))
	}
	reply := &machinev1.ConfigHistoryResponse{Now: time.Now().UnixNano()}
	for _, r := range records {
		wire := &machinev1.ConfigRecord{
			Outcome: string(r.Outcome), Reason: r.Reason, Origin: r.Origin, Trust: r.Trust, Settings: r.Settings, SecretsGeneration: r.SecretsGeneration,
		}
		if !r.Time.IsZero() {
			wire.Time = r.Time.UnixNano()
		}
		reply.Records = append(reply.Records, wire)
	}
	return reply, nil
}
