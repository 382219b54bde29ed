package document

import (
	"maps"
	"path"
	"slices"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// Registries is the cluster file's registries with their passwords, and so a secret.
type Registries struct {
	Hosts     map[string]config.Registry `json:"hosts,omitempty"`
	Passwords map[string]string          `json:"passwords,omitempty"`
}

// Registries returns what the node knows of registries.
func (c *Config) Registries() Registries {
	return Registries{Hosts: c.Settings.Registries, Passwords: c.Secrets.RegistryPasswords}
}

// Endpoint is one place to ask for an image or a chart. Its login and CA are for its Host alone.
type Endpoint struct {
	// Host is what to dial, with a port if it has one.
	Host string
	// Prefix goes before the name of a repository.
	Prefix             string
	PlainHTTP          bool
	Username, Password string
	// CA is PEM, to be trusted beside the usual ones.
	CA string
}

// Scheme returns "http" or "https".
func (e Endpoint) Scheme() string {
	if e.PlainHTTP {
		return "http"
	}
	return "https"
}

// Repository returns the name that a repository has at the endpoint, without the host.
func (e Endpoint) Repository(name string) string { return path.Join(e.Prefix, name) }

// Direct returns the host itself, whatever its mirrors.
func (r Registries) Direct(host string) Endpoint {
	key := config.RegistryKey(host)
	own := r.Hosts[key]
	e := Endpoint{Host: key, PlainHTTP: own.PlainHTTP, CA: own.CA}
	if key == config.DockerHub {
		e.Host = "registry-1." + key
	}
	if own.Username != "" && r.Passwords[key] != "" {
		e.Username, e.Password = own.Username, r.Passwords[key]
	}
	return e
}

// Endpoints returns where to ask for what is named after host, in order: its
// mirrors, then the host itself unless fallback is off. There is at least one.
func (r Registries) Endpoints(host string) (endpoints []Endpoint) {
	mirrors, fallback := r.mirrors(config.RegistryKey(host))
	for _, text := range mirrors {
		mirror := config.ParseMirror(text)
		e := r.Direct(mirror.Host)
		if e.Prefix = mirror.Prefix; mirror.Scheme != "" {
			e.PlainHTTP = mirror.Scheme == "http"
		}
		if !slices.Contains(endpoints, e) {
			endpoints = append(endpoints, e)
		}
	}
	if own := r.Direct(host); (len(endpoints) == 0 || fallback == nil || *fallback) && !slices.Contains(endpoints, own) {
		endpoints = append(endpoints, own)
	}
	return endpoints
}

func (r Registries) mirrors(key string) (mirrors []string, fallback *bool) {
	own, all := r.Hosts[key], r.Hosts[config.AnyRegistry]
	if own.Mirrors != nil {
		return own.Mirrors, own.Fallback
	}
	for _, text := range all.Mirrors {
		// What is named after a mirror is on that mirror, under the name that it has.
		if mirror := config.ParseMirror(text); mirror.Host == key {
			mirrors := []string{key}
			if mirror.Scheme != "" {
				mirrors[0] = mirror.Scheme + "://" + key
			}
			return mirrors, new(false)
		}
	}
	if own.Fallback != nil {
		return all.Mirrors, own.Fallback
	}
	return all.Mirrors, all.Fallback
}

// Lacking returns the first host that has a username and no password, or "".
func (r Registries) Lacking() string {
	for _, host := range slices.Sorted(maps.Keys(r.Hosts)) {
		if r.Hosts[host].Username != "" && r.Passwords[host] == "" {
			return host
		}
	}
	return ""
}

// LacksRegistryPassword returns a host that a node with these settings could not log in to with those secrets, or "".
func (s Settings) LacksRegistryPassword(secrets Secrets) string {
	if !s.Spec.Roles.Kubelet() {
		return ""
	}
	return Registries{Hosts: s.Registries, Passwords: secrets.RegistryPasswords}.Lacking()
}
