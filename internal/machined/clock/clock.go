package clock

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/internal/ntp"
	"github.com/keelson-os/keelson/internal/statefile"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// Status is how the clock is, for people.
type Status struct {
	// Synced means that an NTP server has set the clock in this boot.
	Synced bool `json:"synced"`
	// Servers are those that are asked. From is config, dhcp or default.
	Servers []string `json:"servers,omitempty"`
	From    string   `json:"from,omitempty"`
	Last    *Sync    `json:"last,omitempty"`
	// Trouble names the servers that were of no use in the last round.
	Trouble string    `json:"trouble,omitempty"`
	Built   time.Time `json:"built"`
	// Started is what the clock showed when it was held against Bound. Both are
	// zero if NTP came first.
	Started time.Time `json:"started,omitzero"`
	Bound   time.Time `json:"bound,omitzero"`
}

// Sync is a correction of the clock.
type Sync struct {
	Server string    `json:"server"`
	At     time.Time `json:"at"`
	// Offset is how far the server was ahead.
	Offset string `json:"offset"`
	Delay  string `json:"delay"`
}

var status = graph.Kind[Status]{Name: "clocks"}

// Offers is where the servers that DHCP names come from. A lease must show in
// Kind before its address does in resources.Addresses.
type Offers struct {
	Kind    graph.Described
	Servers func(graph.Reader) []netip.Addr
}

// Controllers publish resources.TrustedClock. There are none in namespaces.
func Controllers(p platform.Platform, offers Offers) []graph.Controller {
	if !p.Hardware {
		return nil
	}
	built, err := artifact.ReadBuildTime(artifact.BuildTimeFile)
	if err != nil {
		slog.Warn("the image's build time is not known", "error", err)
	}
	k := &keeper{
		system: kernel{}, offers: offers, firstRetry: 2 * time.Second,
		asker:    asker{lookup: net.DefaultResolver.LookupNetIP, port: ntp.Port, built: built},
		bootFile: statefile.File[boot]{Path: layout.RunDir + "/clock.json", Version: 1},
	}
	return []graph.Controller{k.controller()}
}

type keeper struct {
	system     system
	offers     Offers
	asker      asker
	bootFile   statefile.File[boot]
	firstRetry time.Duration

	// boot is nil until bootFile was read.
	boot *boot
	poller
	last     *Sync
	nextSave time.Time
}

func (k *keeper) controller() graph.Controller {
	return graph.Controller{
		Name:      "clock",
		Inputs:    graph.Kinds{resources.Settings, resources.ClaimCode, resources.Volume, resources.Addresses, resources.Host, k.offers.Kind},
		Outputs:   graph.Kinds{resources.TrustedClock, status},
		Reconcile: k.reconcile,
		Stop: func(_ context.Context, tx *graph.Tx) error {
			if k.boot != nil {
				k.save(tx)
			}
			return nil
		},
	}
}

func (k *keeper) reconcile(ctx context.Context, tx *graph.Tx) error {
	if k.boot == nil {
		b, err := k.bootFile.Load()
		if err != nil {
			return err
		}
		k.boot = &b
	}
	errBound := k.bound(tx)
	settings, configured := resources.Settings.Get(tx)
	servers, from := k.chooseServers(tx, settings.Spec.Time, configured)
	errNTP := k.follow(ctx, tx, servers)

	b := *k.boot
	fit := trusted(settings.Spec.Time.Sync, b)
	// Until there are settings, they may yet require NTP.
	if fit && (configured || b.Synced) {
		resources.TrustedClock.Set(tx, b.ClockTrust)
	}
	if time.Until(k.nextSave) <= 0 {
		k.save(tx)
	}
	if left := time.Until(k.nextSave); left > 0 {
		tx.After(left)
	}
	status.Set(tx, Status{
		Synced: b.Synced, Servers: servers, From: from, Last: k.last, Trouble: k.trouble,
		Built: k.asker.built, Started: b.Started, Bound: b.Bound,
	})
	if err := cmp.Or(errNTP, errBound); err != nil || fit {
		return err
	}
	return k.awaited(b)
}

// chooseServers names none while a config or a lease that names others may be a moment away.
func (k *keeper) chooseServers(r graph.Reader, t config.Time, configured bool) (servers []string, from string) {
	_, connected := resources.Addresses.Get(r)
	_, named := resources.Host.Get(r)
	servers, from = sources(t, k.offers.Servers(r))
	_, blank := resources.ClaimCode.Get(r)
	// The default server is a name, and Host stands for the resolver.
	if !connected || !configured && !blank || from == "default" && !named {
		return nil, ""
	}
	return servers, from
}

func (k *keeper) awaited(b boot) error {
	why, otherwise := "time.sync is required", ""
	if b.Doubted {
		relation := "before"
		if b.Started.After(b.Bound) {
			relation = fmt.Sprintf("over %d years after", maxYears)
		}
		why = fmt.Sprintf("the clock started on %s, %s the last date known, %s", b.Started.Format(time.DateOnly), relation, b.Bound.Format(time.DateOnly))
		otherwise = ", or set the machine's clock and reboot"
	}
	trouble := cmp.Or(k.trouble, "no server has answered yet")
	if len(k.servers) > 0 && k.trouble == "" {
		trouble = "asking " + strings.Join(k.servers, ", ")
	}
	return wait.For("the time from NTP, as %s (%s); name a server that answers in time.servers%s", why, trouble, otherwise)
}
