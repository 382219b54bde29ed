package network

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// refusalPause spaces the attempts at a link that the kernel refused. Each can itself wake the controller.
const refusalPause = 5 * time.Second

type links struct {
	// dir holds the leases.
	dir, recordFile string
	physical        func(netlink.Link) bool
	// stamped, if set, returns the links of a blank node.
	stamped func() config.Links

	record    *record
	managed   map[leaseKey]*managedLink
	tuned     map[int]tuning
	announced []announcement
	refusals  map[string]refusal
	// routed is set while the kernel may have static routes.
	routed bool
}

type refusal struct {
	err error
	at  time.Time
}

func (l *links) controller() graph.Controller {
	l.record = loadRecord(l.recordFile)
	l.managed, l.tuned, l.refusals, l.routed = map[leaseKey]*managedLink{}, map[int]tuning{}, map[string]refusal{}, true
	return graph.Controller{
		Name:      "links",
		Inputs:    graph.Kinds{resources.Settings, resources.ClaimCode, resources.Locked},
		Outputs:   graph.Kinds{leases, resources.Link, resources.LinksApplied},
		Reconcile: watching(unix.RTMGRP_LINK|unix.RTMGRP_IPV4_IFADDR|unix.RTMGRP_IPV6_IFADDR, l.reconcile),
	}
}

// reconcile does not wait for settings, as a blank node has none. It removes
// before it adds, since an address or a card may pass from one link to another.
func (l *links) reconcile(ctx context.Context, tx *graph.Tx) error {
	settings, configured := resources.Settings.Get(tx)
	want := l.record.Links
	_, blank := resources.ClaimCode.Get(tx)
	switch lock, locked := resources.Locked.Get(tx); {
	case configured:
		want = settings.Spec.Links
	case locked:
		want = lock.Links
	case blank && l.stamped != nil:
		want = l.stamped()
	}
	if !reflect.DeepEqual(l.record.Links, want) {
		l.record.Links = want
		clear(l.refusals)
	}
	s, err := l.survey()
	if err != nil {
		return err
	}
	ps, errs := planLinks(l.record.Links, s.cards, l.record.Cards)
	if s, err = l.shed(s, ps); err != nil {
		return err
	}
	if lo := s.byName["lo"]; lo != nil && lo.Attrs().RawFlags&unix.IFF_UP == 0 {
		errs = append(errs, linkError(lo, netlink.LinkSetUp(lo)))
	}
	for _, p := range ps {
		errs = append(errs, l.attempt(tx, s, p))
	}
	ps = slices.DeleteFunc(ps, func(p linkPlan) bool { return p.shape != l.record.Made[p.name] || s.byName[p.name] == nil })
	errs = append(errs, l.address(ctx, tx, s, ps), l.record.save(), s.publish(tx, ps))
	if configured {
		resources.LinksApplied.Set(tx, settings.Generation)
	}
	return errors.Join(errs...)
}

// shed undoes what the plans no longer have, and returns what is left.
func (l *links) shed(s survey, ps plans) (survey, error) {
	clear(l.record.Cards)
	for _, c := range s.cards {
		if setting := ps.named(c.name).setting; setting != "" {
			l.record.Cards[c.name] = setting
		}
	}
	maps.DeleteFunc(l.tuned, func(index int, _ tuning) bool { return s.nameOf(index) == "" })
	if err := errors.Join(l.record.save(), l.dropLeases(s, ps), l.dropAddresses(s, ps)); err != nil {
		return s, err
	}
	if deleted, err := l.unmake(s, ps); err != nil || !deleted {
		return s, err
	}
	return l.survey()
}

func (l *links) attempt(tx *graph.Tx, s survey, p linkPlan) error {
	last := l.refusals[p.name]
	if last.err == nil || time.Since(last.at) >= refusalPause {
		last = refusal{p.fault(l.build(s, p)), time.Now()}
	}
	if last.err == nil || p.setting == "" {
		delete(l.refusals, p.name)
		return last.err
	}
	l.refusals[p.name] = last
	tx.After(refusalPause)
	return last.err
}

// address gives the links that exist their addresses and routes.
func (l *links) address(ctx context.Context, tx *graph.Tx, s survey, ps plans) error {
	var errs []error
	for _, p := range ps {
		errs = append(errs, p.fault(l.addAddresses(s.byName[p.name], p)))
	}
	errs = append(errs, l.sync(tx, l.lease(ctx, tx, s, ps))...)
	// Listing the routes is dear on a node with many pods.
	if wanted := len(l.record.Links) > 0; wanted || l.routed {
		err := setRoutes(s, ps)
		errs, l.routed = append(errs, err), wanted || err != nil
	}
	l.announce(s, ps)
	return errors.Join(errs...)
}

// fault lays an error at the door of the link's settings, if it has any.
func (p linkPlan) fault(err error) error {
	switch {
	case err == nil:
		return nil
	case p.setting == "", errors.Is(err, netlink.ErrDumpInterrupted), errors.Is(err, unix.ENODEV):
		return fmt.Errorf("link %s: %w", p.name, err)
	}
	return wait.Fault("links.%s: %v", p.setting, err)
}

func linkError(link netlink.Link, err error) error {
	if err != nil {
		return fmt.Errorf("link %s: %w", link.Attrs().Name, err)
	}
	return nil
}
