package node

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/internal/cluster/kubeapi"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	// sightingNote, with a control plane's name, is an annotation that only it writes.
	sightingNote    = "seen-by.keelson/"
	sightingVersion = 1
)

// Addresses lists, in order, all that Nodes send from. It exists only with the firewall on.
var Addresses = graph.Kind[[]netip.Addr]{Name: "nodeaddresses"}

// sighting lists what a node sends from beside its Node's addresses: a NAT
// router's, or another of its own that the kernel prefers.
type sighting struct {
	Version   int          `json:"version"`
	Addresses []netip.Addr `json:"addresses"`
}

// addressView has only the sightings as its notes.
type addressView struct {
	view
	own []netip.Addr
}

func addressViewOf(n *corev1.Node) addressView {
	v := addressView{view: view{UID: n.UID}}
	if len(n.Annotations) > 0 {
		v.Notes = maps.Clone(n.Annotations)
		maps.DeleteFunc(v.Notes, func(key, _ string) bool { return !strings.HasPrefix(key, sightingNote) })
	}
	for _, address := range n.Status.Addresses {
		if ip, err := netip.ParseAddr(address.Address); err == nil {
			v.own = append(v.own, ip)
		}
	}
	return v
}

// sentFrom leaves out the sightings of a control plane that is gone, and so cannot withdraw them.
func sentFrom(nodes map[string]addressView) []netip.Addr {
	var all []netip.Addr
	for _, v := range nodes {
		all = append(all, v.own...)
		for key, note := range v.Notes {
			var s sighting
			if _, exists := nodes[strings.TrimPrefix(key, sightingNote)]; exists && json.Unmarshal([]byte(note), &s) == nil {
				all = append(all, s.Addresses...)
			}
		}
	}
	slices.SortFunc(all, netip.Addr.Compare)
	return slices.Compact(all)
}

// sightingPatch lets a note stand while the node is silent, or its Node has no address to compare.
func sightingPatch(v addressView, observer string, seen []netip.Addr) []kubeapi.Op {
	others := slices.DeleteFunc(slices.Clone(seen), func(ip netip.Addr) bool { return slices.Contains(v.own, ip) })
	if _, noted := v.Notes[sightingNote+observer]; len(seen) == 0 || len(v.own) == 0 || (len(others) == 0 && !noted) {
		return nil
	}
	note, _ := json.Marshal(sighting{Version: sightingVersion, Addresses: others}) // Addresses always encode.
	return guarded(v.view, sightingNote+observer, string(note), nil)
}

// locator follows all Nodes' addresses, and on a control plane adds those that it sees them at.
type locator struct {
	watch[addressView]
	credentials string
}

func addresses() graph.Controller {
	return graph.Controller{
		Name: "node-addresses",
		Inputs: graph.Kinds{
			resources.Settings, resources.Refused, resources.Credentials, resources.Balancer, resources.Addresses, resources.Callers,
		},
		Outputs:   graph.Kinds{Addresses},
		Reconcile: new(locator).reconcile,
	}
}

func (l *locator) reconcile(ctx context.Context, tx *graph.Tx) error {
	settings, _ := resources.Settings.Get(tx)
	if run, err := Wanted(tx); !run || !settings.Network.Firewalled() {
		l.stop()
		Addresses.Delete(tx)
		return err
	}
	credentials := resources.KubeletClient
	if settings.Spec.Roles.Has(config.RoleControlPlane) {
		credentials = resources.Admin
	}
	if credentials != l.credentials {
		l.stop()
		l.credentials = credentials
	}
	nodes, err := l.items(ctx, tx, credentials, "", addressViewOf)
	if err != nil {
		return err
	}
	Addresses.Set(tx, sentFrom(nodes))
	if credentials != resources.Admin {
		return nil
	}
	return l.noteSightings(ctx, tx, settings.Node, nodes)
}

func (l *locator) noteSightings(ctx context.Context, tx *graph.Tx, self string, nodes map[string]addressView) error {
	callers, _ := resources.Callers.Get(tx)
	own, _ := resources.Addresses.Get(tx)
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		seen := callers[name]
		if name == self {
			seen = own.All
		}
		err := l.patch(ctx, tx, name, sightingPatch(nodes[name], self, seen))
		// A refusal is about one Node. Silence would be the same for all.
		if errs = append(errs, err); err != nil && kubeapi.Code(err) == 0 {
			break
		}
	}
	return errors.Join(errs...)
}
