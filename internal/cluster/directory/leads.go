package directory

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/keelson-os/keelson/internal/machined/resources"
	clusterv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/cluster/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// Joined lists the servers among the records, removed ones included.
func Joined(records map[string]resources.Record) []*clusterv1.Server {
	servers := []*clusterv1.Server{}
	for _, name := range slices.Sorted(maps.Keys(records)) {
		record := records[name]
		if !record.Roles.Server() {
			continue
		}
		server := &clusterv1.Server{Name: name, Roles: record.Roles.Strings(), Removed: record.Removed}
		if len(record.Addresses) > 0 {
			server.Address = record.Addresses[0].String()
		}
		servers = append(servers, server)
	}
	return servers
}

// lead is what is said about a server, before it was asked.
type lead struct {
	roles config.Roles
	// addresses are IPs or host names.
	addresses []string
}

func (l lead) likeliest(answered netip.Addr) netip.Addr {
	for _, text := range l.addresses {
		if !answered.IsValid() {
			answered, _ = netip.ParseAddr(text)
		}
	}
	return answered
}

// merge lists the servers to look for: those in the config, and those that have
// joined. Until a server has said which those are, the saved ones stand in.
func merge(settings document.Settings, saved []resources.Server, joined []*clusterv1.Server) map[string]lead {
	known := map[string]lead{}
	note := func(name string, roles config.Roles, address string) {
		l := lead{roles: roles, addresses: known[name].addresses}
		if address != "" && !slices.Contains(l.addresses, address) {
			l.addresses = append(l.addresses, address)
		}
		known[name] = l
	}
	listed := map[string]bool{}
	for _, s := range saved {
		note(s.Name, s.Roles, s.Address.String())
		listed[s.Name] = joined == nil
	}
	for _, s := range settings.Servers {
		note(s.Name, s.Roles, s.Address)
		listed[s.Name] = true
	}
	for _, s := range joined {
		var roles config.Roles
		for _, role := range s.GetRoles() {
			roles = append(roles, config.Role(role))
		}
		note(s.GetName(), roles, s.GetAddress())
		listed[s.GetName()] = !s.GetRemoved()
	}
	// A node knows its own roles best.
	note(settings.Node, settings.Spec.Roles, "")
	listed[settings.Node] = settings.Spec.Roles.Server()
	maps.DeleteFunc(known, func(name string, _ lead) bool { return !listed[name] })
	return known
}
