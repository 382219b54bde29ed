package config

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"unicode"
)

var (
	dnsLabel   = lazyRegexp(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)
	labelWord  = lazyRegexp(`^[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$`)
	flagName   = lazyRegexp(`^[a-z][-a-z0-9_.]*$`)
	sysctlName = lazyRegexp(`^[a-z][a-z0-9_]*([./][-A-Za-z0-9_]+)+$`)

	taintEffects = []string{"NoSchedule", "PreferNoSchedule", "NoExecute"}
)

const (
	// A node's name is its host name, and the value of a label.
	maxNodeName = 63
	maxDNSName  = 253
	// Resolvers ignore any more than this.
	maxNameservers = 3

	labelWordRule = `up to 63 letters, digits, "-", "_" and ".", starting and ending with a letter or digit`
)

// ValidateNode checks one node, with the defaults merged in, and the network
// that it is on. Its error is Faults, without positions.
func ValidateNode(name string, network Network, n Node) error {
	var r report
	if n.Roles == nil {
		n.Roles = Roles{}
	}
	r.checkNetwork(network)
	r.checkNode(name, network, n)
	if links, sound := r.checkLinks(name, network, n.Links); sound {
		links.claimAddresses(map[string]string{})
	}
	return r.err()
}

func isDNSName(name string) bool {
	return len(name) <= maxDNSName && !slices.ContainsFunc(strings.Split(name, "."), func(label string) bool { return !dnsLabel().MatchString(label) })
}

func (r *report) checkNode(name string, network Network, n Node) {
	p := path{"nodes", name}
	if _, err := netip.ParseAddr(name); err == nil || name == "localhost" {
		r.key(p, `%s is an address, and cannot name a node; choose a name such as cp1, and put the address in its "address" field`, quote(name))
	} else if len(name) > maxNodeName || !isDNSName(name) {
		r.key(p, `%s is not a valid node name; use up to 63 lower-case letters, digits, "-" and ".", starting and ending with a letter or digit`, quote(name))
	}
	if problem := hostProblem(n.Address); problem != "" && n.Address != "" {
		r.value(p.to("address"), "address %s of %s %s", quote(n.Address), p, problem)
	} else if ip, err := netip.ParseAddr(canonicalHost(n.Address)); err == nil {
		if owner, taken := r.rangeOver(network, netip.PrefixFrom(ip, ip.BitLen())); owner != nil {
			r.value(p.to("address"), "address %s of %s lies inside %s %s; choose a range that no node is in", ip, p, owner, taken)
		}
		r.checkNotVIP(p.to("address"), network, ip)
	}
	r.checkSettings(p, n)
	r.checkVolumeDisks(p.to("volumes"), n.Volumes)
	r.checkWipe(p.to("install"), n.Install)
}

// checkSettings checks what a node and the defaults have in common.
func (r *report) checkSettings(p path, n Node) {
	r.checkRoles(p.to("roles"), n.Roles)
	checkEach(p.to("labels"), n.Labels, r.checkLabel)
	checkEach(p.to("taints"), n.Taints, r.checkTaint)
	checkEach(p.to("sysctls"), n.Sysctls, r.checkSysctl)
	r.checkNameservers(p.to("nameservers"), n.Nameservers)
	r.checkDiskMatch(p.to("install", "disk"), n.Install.Disk)
	r.checkStorage(p, n)
	r.checkUpgrade(p.to("upgrade"), n.Upgrade)
	r.checkLogging(p.to("logging"), n.Logging)
	r.checkMetrics(p.to("metrics"), n.Metrics)
	r.checkTime(p.to("time"), n.Time)
	r.checkProxy(p.to("proxy"), n.Proxy)
	r.checkExtraCAs(p.to("extraCAs"), n.ExtraCAs)
	r.checkKernelModules(p.to("kernelModules"), n.KernelModules)
	r.checkStaticPods(p.to("staticPods"), n.StaticPods)
	r.checkComponents(p, n)
}

func checkEach(p path, settings map[string]string, check func(p path, key, value string)) {
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		check(p, key, settings[key])
	}
}

func (r *report) checkRoles(p path, roles Roles) {
	if roles != nil && len(roles) == 0 {
		r.value(p, "%s is empty; list etcd, control-plane or worker, or leave it out for all three", p)
	}
	for i, role := range roles {
		switch {
		case r.overflow:
			return
		case !AllRoles().Has(role):
			r.value(p.item(i), "unknown role %s in %s; %s", quote(string(role)), p[:len(p)-1], advise(string(role), AllRoles().Strings()))
		case roles[:i].Has(role):
			r.value(p.item(i), "role %s is repeated in %s; keep one of them", role, p[:len(p)-1])
		}
	}
}

// checkLabelKey follows Kubernetes' rule for qualified names, which taints share.
func (r *report) checkLabelKey(p path, key string) {
	prefix, name, qualified := strings.Cut(key, "/")
	if !qualified {
		name = key
	}
	if !labelWord().MatchString(name) || (qualified && !isDNSName(prefix)) {
		r.key(p.to(key), `%s is not a valid key in %s; use %s, after an optional prefix such as "example.com/"`, quote(key), p, labelWordRule)
	}
}

func (r *report) checkLabel(p path, key, value string) {
	r.checkLabelKey(p, key)
	if value != "" && !labelWord().MatchString(value) {
		r.value(p.to(key), "%s cannot be %s; use %s", p.to(key), quote(value), labelWordRule)
	}
}

func (r *report) checkTaint(p path, key, text string) {
	r.checkLabelKey(p, key)
	value, effect, hasValue := strings.Cut(text, ":")
	if !hasValue {
		value, effect = "", text
	}
	if value != "" && !labelWord().MatchString(value) {
		r.value(p.to(key), "%s cannot have the value %s; use %s", p.to(key), quote(value), labelWordRule)
	}
	if !slices.Contains(taintEffects, effect) {
		r.value(p.to(key), `%s is "Effect" or "value:Effect", and %s is no effect; %s`, p.to(key), quote(effect), advise(effect, taintEffects))
	}
}

func (r *report) checkSysctl(p path, name, value string) {
	if !sysctlName().MatchString(name) {
		r.key(p.to(name), "%s is not a valid name in %s; write a whole name such as vm.max_map_count", quote(name), p)
	}
	if strings.TrimSpace(value) == "" || strings.ContainsFunc(value, isLineBreaking) {
		r.value(p.to(name), "%s needs a value of one line, but is %s", p.to(name), quote(value))
	}
}

func (r *report) checkFlag(p path, name, value string) {
	if bare := strings.TrimLeft(name, "-"); bare != name && flagName().MatchString(bare) {
		r.key(p.to(name), "flag %s in %s has leading dashes; write %s", quote(name), p, quote(bare))
	} else if !flagName().MatchString(name) {
		r.key(p.to(name), `%s is not a valid flag name in %s; write "name: value", with a name such as max-pods`, quote(name), p)
	}
	if strings.ContainsFunc(value, isLineBreaking) {
		r.value(p.to(name), "%s needs a value of one line, but is %s", p.to(name), quote(value))
	}
}

func isLineBreaking(char rune) bool { return char != '\t' && unicode.IsControl(char) }

func (r *report) checkNameservers(p path, servers []netip.Addr) {
	if len(servers) > maxNameservers {
		r.value(p, "%s has %d addresses, but resolvers use only %d; remove the others", p, len(servers), maxNameservers)
	}
	for i, server := range servers {
		if !server.IsValid() || hostProblem(server.String()) != "" {
			r.value(p.item(i), "%s cannot be %s; give the unicast address of a DNS server", p.item(i), plain(server.String()))
		}
	}
}
