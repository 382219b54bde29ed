package command_test

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// trials is a machine's settings beside those that it keeps.
type trials struct {
	// old makes it a release that has none, and ignores the fields that ask for them.
	old bool
	// pending came with how, while the machine was at home.
	pending   *document.Config
	how       *machinev1.ApplyConfigRequest
	home      string
	confirmed bool

	highest, undone uint64
	reason          string
	history         []*machinev1.ConfigRecord
}

// age puts a machine on a release from before trials.
func (l *lab) age(name string) { l.do(func() { l.machines[name].old = true }) }

func (m *machine) running() document.Settings {
	if m.pending != nil && !m.how.GetStage() {
		return m.pending.Settings
	}
	return m.config.Settings
}

func (m *machine) pendingSettings() []byte {
	if m.pending == nil {
		return nil
	}
	return m.pending.Bundle.Settings
}

func (m *machine) state() *machinev1.ConfigState {
	if m.old {
		return nil
	}
	kept := m.config.Settings.Generation
	state := &machinev1.ConfigState{Kept: kept, Highest: max(kept, m.highest), Undone: m.undone, UndoneReason: m.reason}
	if m.pending != nil && m.how.GetStage() {
		state.Staged = m.pending.Settings.Generation
	} else if m.pending != nil {
		state.Tried, state.Unconfirmed = m.pending.Settings.Generation, m.how.GetConfirmSeconds() > 0
	}
	return state
}

func (m *machine) take(next *document.Config, r *machinev1.ApplyConfigRequest) error {
	home, generation := m.address, next.Settings.Generation
	fresh := m.config == nil || generation != m.config.Settings.Generation
	if fresh && generation <= m.highest {
		return status.Error(codes.InvalidArgument, "the settings document is older than the node's")
	}
	if r.GetStage() && !m.old {
		m.lab.note("stage " + m.name)
	} else if err := m.relink(next); err != nil {
		return err
	} else {
		m.disturb("apply")
	}
	if m.old || !r.GetStage() && r.GetReadySeconds() == 0 {
		m.keep(next, r, fresh)
		return nil
	}
	m.pending, m.how, m.home, m.confirmed, m.highest, m.undone, m.reason = next, r, home, false, generation, 0, ""
	return nil
}

func (m *machine) keep(next *document.Config, r *machinev1.ApplyConfigRequest, fresh bool) {
	if m.config = next; fresh {
		m.pending, m.undone, m.reason = nil, 0, ""
	}
	m.record(next, r, "applied")
}

func (m *machine) record(c *document.Config, r *machinev1.ApplyConfigRequest, outcome string) {
	m.history = append(m.history, &machinev1.ConfigRecord{
		Time: time.Now().UnixNano(), Outcome: outcome, Reason: m.reason, Origin: r.GetOrigin(),
		Trust: c.Bundle.Trust, Settings: c.Bundle.Settings, SecretsGeneration: c.Secrets.Generation,
	})
}

func (m *machine) undo(reason string) {
	m.undone, m.reason, m.address, m.changed = m.pending.Settings.Generation, reason, m.home, time.Now()
	m.record(m.pending, m.how, "undone")
	m.pending = nil
	m.lab.note("undo " + m.name)
}

// judge ends a trial, but for want of a confirmation, which is the test's to do.
func (m *machine) judge() {
	if m.pending == nil || m.how.GetStage() || time.Since(m.changed) < settling {
		return
	}
	if _, bad := m.pending.Settings.Spec.APIServer.Args["no-such-flag"]; bad {
		m.undo("apiserver does not start: unknown flag \x1b[2J")
	} else if m.confirmed || m.how.GetConfirmSeconds() == 0 {
		m.keep(m.pending, m.how, true)
	}
}

func (m *machine) ConfirmConfig(_ context.Context, r *machinev1.ConfirmConfigRequest) (*machinev1.ConfirmConfigResponse, error) {
	defer m.lock()()
	m.confirmed = m.confirmed || r.GetGeneration() == m.state().GetTried()
	return &machinev1.ConfirmConfigResponse{}, nil
}

func (m *machine) ConfigHistory(context.Context, *machinev1.ConfigHistoryRequest) (*machinev1.ConfigHistoryResponse, error) {
	defer m.lock()()
	if m.old {
		return nil, status.Error(codes.Unimplemented, "unknown method")
	}
	return &machinev1.ConfigHistoryResponse{Records: m.history, Now: time.Now().UnixNano()}, nil
}
