package network

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

const (
	// maxNameservers is as many as resolvers and the kubelet use.
	maxNameservers = 3
	localHosts     = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"
	// serversMark is in a hosts file that lists the cluster's servers.
	serversMark = "# The cluster's servers\n"
)

type host struct {
	dir         string
	seed        func(name string) ([]byte, error)
	setHostname func([]byte) error

	hostname, machineID string
}

func (h *host) controller() graph.Controller {
	return graph.Controller{
		Name:      "host",
		Inputs:    graph.Kinds{resources.Settings, resources.Volume, resources.Modules, resources.Addresses, resources.Servers, resources.Records, leases},
		Outputs:   graph.Kinds{resources.Host},
		Reconcile: h.reconcile,
	}
}

// reconcile writes no file from half its inputs. After a restart of machined
// they come back one by one, while the services go on reading the files.
func (h *host) reconcile(_ context.Context, tx *graph.Tx) error {
	settings, err := resources.Settings.Need(tx)
	if err != nil {
		return err
	}
	if err := h.name(settings.Node); err != nil {
		return err
	}
	// Addresses is read first: its lease, and so the lease's nameservers, came before it.
	addresses, noAddress := resources.Addresses.Need(tx)
	nameservers, err := h.writeResolver(tx, settings.Spec)
	if err = errors.Join(noAddress, err, h.identify(tx)); err != nil {
		return err
	}
	if err := h.writeHosts(tx, addresses.Node[0]); err != nil {
		return err
	}
	resources.Host.Set(tx, resources.HostStatus{Hostname: h.hostname, MachineID: h.machineID, Nameservers: nameservers})
	return nil
}

func (h *host) name(hostname string) error {
	if hostname == h.hostname {
		return nil
	}
	if err := errors.Join(h.setHostname([]byte(hostname)), h.write("hostname", hostname+"\n")); err != nil {
		return fmt.Errorf("setting the host name: %w", err)
	}
	h.hostname = hostname
	return nil
}

// identify gives the machine an ID that lasts until STATE is wiped.
func (h *host) identify(r graph.Reader) error {
	if h.machineID != "" {
		return nil
	}
	state, err := resources.Volume.NeedID(r, layout.PartitionState)
	if err != nil {
		return err
	}
	path := filepath.Join(state.Path, "machine-id")
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	id, err := hex.DecodeString(strings.TrimSpace(string(text)))
	if err != nil || len(id) != 16 {
		id = make([]byte, 16)
		_, _ = rand.Read(id) // It never fails.
		if err := atomicfile.Write(path, fmt.Appendf(nil, "%x\n", id), 0o644); err != nil {
			return err
		}
	}
	if err := h.write("machine-id", fmt.Sprintf("%x\n", id)); err != nil {
		return err
	}
	h.machineID = hex.EncodeToString(id)
	return nil
}

func (h *host) writeResolver(r graph.Reader, node config.Node) ([]netip.Addr, error) {
	held, err := leases.Need(r)
	if err != nil {
		return nil, err
	}
	var static, offered []netip.Addr
	var search []string
	for _, name := range node.Links.Names() {
		static = appendNew(static, node.Links[name].Nameservers)
		search = appendNew(search, node.Links[name].Search)
	}
	for _, link := range slices.Sorted(maps.Keys(held)) {
		offered = appendNew(offered, held[link].Nameservers)
		search = appendNew(search, held[link].Search)
	}
	servers := appendNew(nil, node.Nameservers)
	if len(servers) == 0 {
		servers = static
	}
	if len(servers) == 0 {
		servers = offered
	}
	if len(servers) == 0 {
		if servers, err = h.seeded(r); err != nil {
			return nil, err
		}
	}
	servers = servers[:min(len(servers), maxNameservers)]
	var text strings.Builder
	for _, server := range servers {
		fmt.Fprintf(&text, "nameserver %s\n", server)
	}
	if len(search) > 0 {
		fmt.Fprintf(&text, "search %s\n", strings.Join(search, " "))
	}
	return servers, h.write("resolv.conf", text.String())
}

func (h *host) seeded(r graph.Reader) ([]netip.Addr, error) {
	if _, err := resources.Modules.Need(r); err != nil {
		return nil, err
	}
	seed, err := h.seed(layout.SeedNameserver)
	text := strings.TrimSpace(string(seed))
	if err != nil || text == "" {
		return nil, err
	}
	addr, err := netip.ParseAddr(text)
	if err != nil {
		slog.Warn("the seed's nameserver is not an IP address, and is left out", "nameserver", text)
		return nil, nil
	}
	return []netip.Addr{addr}, nil
}

// writeHosts maps the names in etcd's peer URLs to addresses. It does not wait
// for the servers, since finding them may need the resolver.
func (h *host) writeHosts(r graph.Reader, own netip.Addr) error {
	text := fmt.Sprintf("%s%s\t%s\n", localHosts, own, h.hostname)
	servers, known := resources.Servers.Get(r)
	if !known {
		if old, err := os.ReadFile(filepath.Join(h.dir, "hosts")); err == nil && strings.Contains(string(old), serversMark) {
			return nil
		}
		return h.write("hosts", text)
	}
	text += serversMark
	for _, server := range servers {
		if server.Name != h.hostname && server.Address.IsValid() {
			text += fmt.Sprintf("%s\t%s\n", server.Address, server.Name)
		}
	}
	return h.write("hosts", text+workerHosts(r))
}

// workerHosts is for the apiserver, which proxies to a node only if it can resolve
// the name, even though it then dials through the tunnel.
func workerHosts(r graph.Reader) string {
	var text strings.Builder
	records, _ := resources.Records.Get(r)
	for _, name := range slices.Sorted(maps.Keys(records)) {
		if record := records[name]; !record.Removed && !record.Roles.Server() && len(record.Addresses) > 0 {
			fmt.Fprintf(&text, "%s\t%s\n", record.Addresses[0], name)
		}
	}
	return text.String()
}

func (h *host) write(name, content string) error {
	path := filepath.Join(h.dir, name)
	if old, err := os.ReadFile(path); err == nil && string(old) == content {
		return nil
	}
	if err := os.MkdirAll(h.dir, 0o755); err != nil {
		return err
	}
	return atomicfile.Write(path, []byte(content), 0o644)
}

func appendNew[T comparable](list, more []T) []T {
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
