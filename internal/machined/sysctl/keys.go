package sysctl

import (
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

var networkDefaults = map[string]string{
	"net.ipv4.ip_forward":                 "1",
	"net.bridge.bridge-nf-call-iptables":  "1",
	"net.bridge.bridge-nf-call-ip6tables": "1",
}

var hardwareDefaults = map[string]string{
	// The kernel's limits are for a desktop, and every pod that runs as root shares one.
	"fs.inotify.max_user_instances": "8192",
	"fs.inotify.max_user_watches":   "524288",
	"kernel.pid_max":                "4194304",
	// The kubelet insists on these.
	"vm.overcommit_memory": "1",
	"kernel.panic":         "10",
	"kernel.panic_on_oops": "1",
	// What a distribution's start-up files would set.
	"fs.protected_hardlinks": "1",
	"fs.protected_symlinks":  "1",
	"kernel.kptr_restrict":   "1",
	"kernel.dmesg_restrict":  "1",
}

// sharedNetworkKeys show in every network namespace, and some kernels let any of them write these.
var sharedNetworkKeys = []string{
	"net/core/rmem_default", "net/core/rmem_max", "net/core/wmem_default", "net/core/wmem_max",
	"net/ipv4/tcp_allowed_congestion_control",
	"net/ipv4/vs/debug_level",
	"net/netfilter/nf_conntrack_buckets", "net/netfilter/nf_conntrack_expect_max", "net/netfilter/nf_conntrack_max",
	"net/netfilter/nf_hooks_lwtunnel", "net/netfilter/nf_log_all_netns", "net/nf_conntrack_max",
}

func builtIn(hardware bool, pods config.CIDRs) map[string]string {
	values := maps.Clone(networkDefaults)
	if hardware {
		maps.Copy(values, hardwareDefaults)
	}
	if slices.ContainsFunc(pods, func(p netip.Prefix) bool { return p.Addr().Is6() }) {
		values["net.ipv6.conf.all.forwarding"] = "1"
		values["net.ipv6.conf.default.forwarding"] = "1"
	}
	return values
}

// pathOf returns a key's file below /proc/sys. As with sysctl(8), the first
// separator is the one that counts, and a slash in a dotted key stands for a dot.
func pathOf(key string) (path string, ok bool) {
	path = key
	if i := strings.IndexAny(key, "./"); i >= 0 && key[i] == '.' {
		path = strings.NewReplacer(".", "/", "/", ".").Replace(key)
	}
	return path, filepath.IsLocal(path) && filepath.Clean(path) == path
}

// private reports whether writing the file leaves other network namespaces as they are.
func private(path string) bool {
	return strings.HasPrefix(path, "net/") && !slices.Contains(sharedNetworkKeys, path)
}
