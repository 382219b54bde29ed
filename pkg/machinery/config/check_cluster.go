package config

import (
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

var (
	clusterName = lazyRegexp(`^[A-Za-z0-9][-A-Za-z0-9_.]{0,62}$`)
	// personName has no bound, which would copy Unicode's tables for each place: megabytes in every process that uses it.
	personName = lazyRegexp(`^[\pL\pN_][-\pL\pM\pN_.@+]*$`)
	trustID    = lazyRegexp(`^[!-~]{0,128}$`)
)

// checkCluster takes the cluster before the defaults are merged, so that a fault in them is reported once.
func (r *report) checkCluster(c *Cluster) {
	oneOf(r, path{"apiVersion"}, c.APIVersion, APIVersion)
	oneOf(r, path{"kind"}, c.Kind, Kind)
	if c.Name == "" {
		r.value(path{"name"}, `the cluster has no name; add a line such as "name: lab"`)
	} else if !clusterName().MatchString(c.Name) {
		r.value(path{"name"}, `%s is not a valid cluster name; use up to 63 letters, digits, "-", "_" and ".", starting with a letter or digit`, quote(c.Name))
	}
	r.checkEndpoint(c.Endpoint)
	r.checkNetwork(c.Network)
	r.checkTrust(c.Trust)
	r.checkBackup(c.Backup)
	r.checkUpkeep(c.Upkeep)
	r.checkAddons(c.Addons, c.Network)
	r.checkRegistries(path{"registries"}, c.Registries)
	r.checkDeployed(c)
	if c.Defaults.Address != "" {
		r.key(path{"defaults", "address"}, "defaults.address would give every node the same address; move it under a node")
	}
	r.checkSettings(path{"defaults"}, c.Defaults)
	r.checkRegistryClash(path{"defaults"}, c.Defaults, c.Registries)

	names := slices.Sorted(maps.Keys(c.Nodes))
	slices.SortStableFunc(names, func(a, b string) int {
		return r.places[path{"nodes", a}.id()].key.Line - r.places[path{"nodes", b}.id()].key.Line
	})
	holders := map[string]string{}
	for _, name := range names {
		r.checkNode(name, c.Network, c.Nodes[name])
		r.checkRegistryClash(path{"nodes", name}, c.Nodes[name], c.Registries)
		address := strings.TrimSuffix(canonicalHost(c.Nodes[name].Address), ".")
		if holder, taken := holders[address]; taken && address != "" {
			r.value(path{"nodes", name, "address"}, "nodes %s and %s have the same address, %s; give each its own", plain(holder), plain(name), plain(address))
		} else {
			holders[address] = name
		}
	}
	r.checkRoleMix(c, names)
	r.checkStorageDisk(c)
	r.checkAllLinks(c, names)
	r.checkPoolIsFree(c, names)
}

func oneOf[T ~string](r *report, p path, value T, choices ...T) {
	if slices.Contains(choices, value) {
		return
	}
	words := make([]string, len(choices))
	for i, choice := range choices {
		words[i] = string(choice)
	}
	r.value(p, "%s cannot be %s; %s", p, quote(string(value)), advise(string(value), words))
}

func (r *report) checkRoleMix(c *Cluster, names []string) {
	needsEtcd := len(names) > 0
	for _, name := range names {
		p, own := path{"nodes", name}, c.Nodes[name]
		roles := c.rolesOf(own)
		unread := r.isBroken(p.to("roles")) || (own.Roles == nil && r.isBroken(path{"defaults", "roles"}))
		// A role that is reported as wrong may have been meant as etcd.
		if unread || roles.Has(RoleEtcd) || len(roles) == 0 || len(roles.Sorted()) < len(roles) {
			needsEtcd = false
		}
		if !unread && roles.Server() && own.Address == "" && c.Defaults.Address == "" && !r.isBroken(p.to("address")) {
			r.key(p, `%s has no address, but other nodes must reach it in its roles (%s); add one, or give it "roles: [worker]"`, p, roles.Sorted())
		}
	}
	if needsEtcd {
		r.key(path{"nodes"}, "no node has the etcd role, so the cluster has nowhere to keep its state; add it to one, three or five nodes")
	}
}

// ValidateEndpoint checks a cluster's endpoint, which may be empty. Its error is Faults, without positions.
func ValidateEndpoint(endpoint string) error {
	var r report
	r.checkEndpoint(endpoint)
	return r.err()
}

func (r *report) checkEndpoint(endpoint string) {
	if endpoint == "" {
		return
	}
	p, host := path{"endpoint"}, endpoint
	if strings.Contains(endpoint, "://") {
		r.value(p, "endpoint %s is a URL; give only the host, with a port if it is not 6443", quote(endpoint))
		return
	}
	if name, port, err := net.SplitHostPort(endpoint); err == nil {
		host = name
		if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
			r.value(p, "endpoint %s has no valid port; use one from 1 to 65535", quote(endpoint))
		}
	}
	if problem := hostProblem(host); problem != "" {
		r.value(p, "endpoint %s %s", quote(endpoint), problem)
	}
}

// hostProblem completes a sentence about a host that cannot be dialled, or returns "".
func hostProblem(host string) string {
	if ip, err := netip.ParseAddr(host); err == nil {
		if ip = ip.Unmap(); ip.IsUnspecified() || ip.IsMulticast() || ip.Zone() != "" || ip == netip.AddrFrom4([4]byte{255, 255, 255, 255}) {
			return "does not name one machine for all the others; give a unicast address without a zone"
		}
		return ""
	}
	if prefix, err := netip.ParsePrefix(host); err == nil {
		return "has a prefix length; write " + prefix.Addr().String()
	}
	if name, _, err := net.SplitHostPort(host); err == nil && !strings.Contains(host, "/") {
		return "has a port, but the ports of a node are fixed; write " + plain(name)
	}
	name := strings.ToLower(strings.TrimSuffix(host, "."))
	if strings.Trim(name[strings.LastIndexByte(name, '.')+1:], "0123456789") == "" {
		return "is not a valid IP address; expected four numbers from 0 to 255, with no leading zeros"
	}
	if !isDNSName(name) {
		return "is neither an IP address nor a host name; write one such as 192.0.2.11 or cp1.example.com"
	}
	return ""
}

func (r *report) checkTrust(t Trust) {
	if !trustID().MatchString(t.ID) {
		r.value(path{"trust", "id"}, "trust.id %s is not as osctl init wrote it; put the original back", quote(t.ID))
	}
	for i, key := range t.MachineCAs {
		r.checkKey(path{"trust", "machineCAs"}.item(i), key)
	}
	for i, key := range t.ImageKeys {
		r.checkKey(path{"trust", "imageKeys"}.item(i), key)
	}
	people, holders, noAdmin := path{"trust", "people"}, map[string]string{}, len(t.People) > 0
	for _, name := range slices.Sorted(maps.Keys(t.People)) {
		p, person := people.to(name), t.People[name]
		if !personName().MatchString(name) || utf8.RuneCountInString(name) > 128 {
			r.key(p, `%s is not a valid name for a person; use letters, digits and "-_.@+"`, quote(name))
		}
		oneOf(r, p.to("role"), person.Role, AccessAdmin, AccessSigner, AccessOperator, AccessReader, AccessBackup)
		noAdmin = noAdmin && slices.Contains([]Access{AccessSigner, AccessOperator, AccessReader, AccessBackup}, person.Role)
		key := r.checkKey(p.to("key"), person.Key)
		if holder, taken := holders[key]; taken && key != "" {
			r.value(p.to("key"), "%s and %s have the same key, so a node could not tell them apart; give each their own", plain(holder), plain(name))
		}
		holders[key] = name
	}
	if noAdmin {
		r.key(people, `trust.people has no admin, so nobody could configure a node; give someone "role: admin"`)
	}
}

// checkKey returns the bytes of the key, or "" if it has a fault.
func (r *report) checkKey(p path, text string) string {
	key, err := ParsePublicKey(text)
	if err != nil {
		r.value(p, "%s: %v", p, err)
	}
	return string(key)
}
