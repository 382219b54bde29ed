package config

import (
	"encoding/json"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"unicode"
)

// AnyRegistry is the key whose mirrors serve every host that lists none of its own.
const AnyRegistry = "*"

// DockerHub is the registry of the images whose names have no host.
const DockerHub = "docker.io"

// Registry says how to reach one host, be it a registry or a mirror. Its key is the host as image names spell it, with
// its port if it has one. The key "*" takes mirrors for all hosts. A change restarts containerd, and no pod.
type Registry struct {
	// Mirrors are asked in order, before the registry itself. Each is a URL such as https://mirror.example.com/hub,
	// whose path goes before the repository's name. A mirror's user and CA go under its own host. An empty list
	// overrides those of "*".
	Mirrors []string `json:"mirrors,omitzero"`
	// Fallback lets a pull go on to the registry itself when no mirror has the image. The default is true.
	Fallback *bool `json:"fallback,omitempty"`
	// Username is who logs in to this host. osctl registry-password stores the password in secrets.age.
	Username string `json:"username,omitempty"`
	// CA is the PEM text of CAs that are trusted for this host, beside the usual ones.
	CA string `json:"ca,omitempty"`
	// PlainHTTP reaches this host without TLS. Anyone on the way can then read the password, and change the images.
	PlainHTTP bool `json:"plainHTTP,omitempty"`
}

// Mirror is an item of Registry.Mirrors, taken apart.
type Mirror struct {
	// Scheme is "http", "https", or "" to go by the host's plainHTTP.
	Scheme string
	Host   string
	// Prefix has no slash at either end.
	Prefix string
}

// ParseMirror takes a mirror apart, and checks nothing.
func ParseMirror(text string) (m Mirror) {
	if scheme, rest, found := strings.Cut(text, "://"); found {
		m.Scheme, text = scheme, rest
	}
	host, prefix, _ := strings.Cut(text, "/")
	// Other tools want the root of the API written out.
	m.Host, m.Prefix = RegistryKey(host), strings.TrimRight(strings.TrimPrefix(prefix+"/", "v2/"), "/")
	return m
}

// RegistryKey returns the key in registries of a host.
func RegistryKey(host string) string {
	if host = strings.ToLower(host); host == "index."+DockerHub || host == "registry-1."+DockerHub {
		return DockerHub
	}
	return host
}

// ValidateRegistries checks them for a node with these settings. Its error is Faults, without positions.
func ValidateRegistries(registries map[string]Registry, node Node) error {
	var r report
	r.checkRegistries(path{"registries"}, registries)
	r.checkRegistryClash(nil, node, registries)
	return r.err()
}

func (r *report) checkRegistries(p path, registries map[string]Registry) {
	for _, host := range slices.Sorted(maps.Keys(registries)) {
		registry := registries[host]
		if problem := registryHostProblem(host); host != AnyRegistry && problem != "" {
			// Neither the key nor a path with it is shown, as it may hold a password.
			r.key(p.to(host), "this key of registries %s", problem)
			continue
		}
		if host == AnyRegistry && (registry.Username != "" || registry.CA != "" || registry.PlainHTTP) {
			r.key(p.to(host), `"*" takes only mirrors and fallback; put username, ca and plainHTTP under the host that they are for`)
		}
		r.checkMirrors(p.to(host), host, registries)
		r.checkLogin(p.to(host), registry)
	}
}

func registryHostProblem(host string) string {
	address, _ := netip.ParseAddr(strings.Trim(host, "[]")) // A name gives the zero address.
	switch {
	case strings.Contains(host, "@"):
		return "holds a login, and this file is no place for secrets; give the host a username, and run: osctl registry-password HOST"
	case strings.Contains(host, "://"):
		return `is a URL; give only the host, with its port if it has one, and "plainHTTP: true" under it if it has no TLS`
	case strings.Contains(host, "/"):
		return "has a path; give only the host, with its port if it has one"
	case strings.Contains(host, "*"):
		return `is a pattern; name each host, or write "*" alone for all`
	case address.Is6() && host == "["+address.String()+"]":
		return ""
	case address.Is6():
		return "is an IPv6 address; write it as [" + address.String() + "]"
	case hostPortProblem(host) != "":
		return "is no host such as registry.example.com or 192.0.2.7:5000"
	case RegistryKey(host) != host:
		return "must be written " + RegistryKey(host)
	}
	return ""
}

var repositoryPath = lazyRegexp(`^([a-z0-9]+([-._/]+[a-z0-9]+)*)?$`)

func (r *report) checkMirrors(p path, host string, registries map[string]Registry) {
	own, seen := registries[host], map[Mirror]bool{}
	for i, text := range own.Mirrors {
		p, m := p.to("mirrors").item(i), ParseMirror(text)
		// The text is never shown, as it may hold a password.
		switch {
		case strings.Contains(text, "@"):
			r.value(p, "%s %s", p, registryHostProblem("@"))
		case !slices.Contains([]string{"", "http", "https"}, m.Scheme) || registryHostProblem(m.Host) != "":
			r.value(p, "%s is no URL such as https://mirror.example.com or http://192.0.2.7:5000/hub", p)
		case !repositoryPath().MatchString(m.Prefix) || strings.Contains(m.Prefix, "//") || strings.Contains(m.Prefix, ".."):
			r.value(p, `%s has a path that cannot begin a repository's name; use lower-case letters, digits, "-", "_", "." and "/"`, p)
		case m.Scheme == "http" && !registries[m.Host].PlainHTTP && registries[m.Host].Username+registries[m.Host].CA != "":
			r.value(p, `%s is plain HTTP, but %s has a username or a ca; write https://, or "plainHTTP: true" under that host to send its password unencrypted`, p, m.Host)
		case seen[m]:
			r.value(p, "%s is repeated; list each mirror once", p)
		}
		seen[m] = true
	}
	r.checkFallback(p, own, registries)
}

func (r *report) checkFallback(p path, own Registry, registries map[string]Registry) {
	inherits := own.Mirrors == nil && len(registries[AnyRegistry].Mirrors) > 0
	if own.Fallback != nil && !*own.Fallback && len(own.Mirrors) == 0 && !inherits && !r.isBroken(p.to("mirrors")) {
		r.value(p.to("fallback"), "%s is false and there is no mirror, so nothing could be pulled; add mirrors, or leave it out", p.to("fallback"))
	}
}

func (r *report) checkLogin(p path, registry Registry) {
	if strings.Contains(registry.Username, ":") || strings.ContainsFunc(registry.Username, unicode.IsControl) {
		r.value(p.to("username"), "%s cannot hold a colon or a line break; give only the user, and run: osctl registry-password HOST", p.to("username"))
	}
	if registry.CA == "" {
		return
	}
	if problem := bundleProblem(registry.CA); problem != "" {
		r.value(p.to("ca"), "%s %s", p.to("ca"), problem)
	} else if registry.PlainHTTP {
		r.value(p.to("plainHTTP"), "%s has both a ca and plainHTTP, which uses none; leave one out", p)
	}
}

// checkRegistryClash refuses containerd's own settings for the same thing, which would win unnoticed or keep it from starting.
func (r *report) checkRegistryClash(p path, node Node, registries map[string]Registry) {
	const plugin = "io.containerd.cri.v1.images"
	var custom struct {
		Plugins map[string]struct {
			Registry map[string]json.RawMessage `json:"registry"`
		} `json:"plugins"`
	}
	_ = json.Unmarshal(node.Containerd.Config, &custom) // checkContainerd reports its faults.
	for _, field := range []string{"config_path", "mirrors"} {
		if _, set := custom.Plugins[plugin].Registry[field]; set && len(registries) > 0 {
			r.key(p.to("containerd", "config", "plugins", plugin, "registry", field),
				"containerd's registry.%s cannot be set together with registries; move what it says to registries", field)
		}
	}
}
