// Package outside sets a service up to reach servers outside the cluster: through
// the node's proxy, and with its extra CAs. The files that it writes are in /run, and
// only root can read them.
package outside

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// ProxyFile holds the variables that name the proxy, password included.
const ProxyFile = layout.RunDir + "/proxy.env"

const casFile = "extra-cas/all.pem"

// TrustCAs adds CAs to the image's. That does not reach a connection within the
// cluster, since each of those names its own CA.
func TrustCAs(spec resources.Spec, service string, cas []string) resources.Spec {
	if len(cas) == 0 {
		return spec
	}
	files := map[string]string{casFile: strings.Join(cas, "\n") + "\n"}
	maps.Copy(files, spec.Files)
	// Go reads this folder as well as the image's bundle.
	spec.Files, spec.Env = files, append(slices.Clip(spec.Env), "SSL_CERT_DIR="+filepath.Dir(resources.ServiceFile(service, casFile)))
	return spec
}

// UseProxy gives spec the config's proxy, if there is one, by way of file.
func UseProxy(spec resources.Spec, cfg *document.Config, file string) (resources.Spec, error) {
	proxy := cfg.Settings.Spec.Proxy
	if proxy.URL == "" {
		return spec, os.RemoveAll(file)
	}
	address, err := proxyURL(cfg)
	if err != nil {
		return spec, err
	}
	spec.EnvFile, spec.Env = file, append(slices.Clip(spec.Env), "NO_PROXY="+strings.Join(direct(cfg.Settings), ","))
	return WriteSecret(spec, cfg, file, "HTTP_PROXY="+address.String()+"\nHTTPS_PROXY="+address.String()+"\n")
}

// WriteSecret writes a file for root alone, and has a change of it restart the service.
func WriteSecret(spec resources.Spec, cfg *document.Config, file, content string) (resources.Spec, error) {
	if old, err := os.ReadFile(file); err != nil || string(old) != content {
		if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), atomicfile.Write(file, []byte(content), 0o600)); err != nil {
			return spec, err
		}
	}
	// People can read a spec, and could try passwords against a plain hash.
	stamp := hmac.New(sha256.New, cfg.Secrets.APIKey)
	stamp.Write([]byte(content))
	spec.Stamp += hex.EncodeToString(stamp.Sum(nil))
	return spec, nil
}

// Proxy is the same for machined's own requests, as http.Transport takes it.
func Proxy(cfg *document.Config) func(*http.Request) (*url.URL, error) {
	return func(request *http.Request) (*url.URL, error) {
		address, err := proxyURL(cfg)
		if err != nil {
			return nil, err
		}
		rules := httpproxy.Config{HTTPProxy: address.String(), HTTPSProxy: address.String(), NoProxy: strings.Join(direct(cfg.Settings), ",")}
		return rules.ProxyFunc()(request.URL)
	}
}

func proxyURL(cfg *document.Config) (*url.URL, error) {
	proxy := cfg.Settings.Spec.Proxy
	address, err := url.Parse(proxy.URL)
	if err != nil {
		return nil, wait.Fault("proxy.url is not a URL")
	}
	if user := proxy.User(); user != "" {
		address.User = url.UserPassword(user, cfg.Secrets.ProxyPassword)
	}
	return address, nil
}

// direct lists all that the settings say is in the cluster, and what they add to that.
func direct(settings document.Settings) []string {
	list := []string{"localhost", "127.0.0.0/8", "::1", ".svc", ".cluster.local", ".invalid", settings.Node, settings.Spec.Address}
	network := settings.Network
	for _, prefix := range slices.Concat([]netip.Prefix(network.PodCIDR), network.ServiceCIDR, network.NodeSubnets) {
		list = append(list, prefix.String())
	}
	for _, server := range settings.Servers {
		list = append(list, server.Name, server.Address)
	}
	list = append(list, settings.Spec.Proxy.NoProxy...)
	slices.Sort(list)
	return slices.DeleteFunc(slices.Compact(list), func(entry string) bool { return entry == "" })
}
