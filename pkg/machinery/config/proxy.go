package config

import (
	"crypto/x509"
	"encoding/pem"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// Proxy is the way to HTTP and HTTPS servers outside the cluster.
type Proxy struct {
	// URL starts with http://, https:// or socks5://, and may name a user. The password is one of the cluster's
	// secrets.
	URL string `json:"url,omitempty"`
	// NoProxy lists the domains, addresses and ranges that are reached directly,
	// beside the cluster's own. "*" is all.
	NoProxy []string `json:"noProxy,omitzero"`
}

// User returns the user that URL names, or "".
func (p Proxy) User() string {
	u, err := url.Parse(p.URL)
	if err != nil {
		return ""
	}
	return u.User.Username()
}

func (r *report) checkProxy(p path, proxy Proxy) {
	// The URL is never shown, as it may hold a password.
	if problem := proxyProblem(proxy.URL); problem != "" && proxy.URL != "" {
		r.value(p.to("url"), "%s %s", p.to("url"), problem)
	}
	for i, entry := range proxy.NoProxy {
		if !isNoProxy(entry) {
			r.value(p.to("noProxy").item(i), "%s cannot be %s; give one domain, address or range in each item, such as example.com or 192.0.2.0/24",
				p.to("noProxy").item(i), quote(entry))
		}
	}
}

func proxyProblem(text string) string {
	const example = "; write one such as http://proxy.example.com:3128"
	u, err := url.Parse(text)
	if err != nil || !slices.Contains([]string{"http", "https", "socks5"}, u.Scheme) {
		return "is not a URL that starts with http://, https:// or socks5://" + example
	}
	if _, has := u.User.Password(); has {
		return "holds a password, and this file is no place for secrets; keep only the user, as in http://USER@HOST:PORT, and run: osctl proxy-password"
	}
	if strings.Trim(u.Path, "/") != "" || strings.ContainsAny(text, "?#") {
		return "has more than a user, a host and a port" + example
	}
	host := u.Host
	if u.Port() == "" {
		host = u.Hostname()
	}
	if hostPortProblem(host) != "" {
		return "has no valid host and port" + example
	}
	return ""
}

func isNoProxy(entry string) bool {
	if _, err := netip.ParsePrefix(entry); err == nil || entry == "*" {
		return true
	}
	if domain, ok := strings.CutPrefix(entry, "*."); ok {
		return hostPortProblem(domain) == ""
	}
	return hostPortProblem(strings.TrimPrefix(entry, ".")) == ""
}

func (r *report) checkExtraCAs(p path, bundles []string) {
	for i, text := range bundles {
		if problem := bundleProblem(text); problem != "" {
			r.value(p.item(i), "%s %s", p.item(i), problem)
		}
	}
}

func bundleProblem(text string) string {
	const damaged = "has a damaged certificate; copy it again, with its lines as they are, under a line that ends in |"
	if strings.Contains(text, "PRIVATE KEY") {
		return "holds a private key; keep only the certificate, and replace the key if this file was shared"
	}
	begun := strings.Count(text, "-----BEGIN")
	if begun == 0 {
		return "holds no certificate; give the text of a PEM file, not its path"
	}
	// Decode passes over a block that it cannot read.
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err == nil && block.Type == "CERTIFICATE" {
			begun--
		}
	}
	if begun > 0 {
		return damaged
	}
	return ""
}
