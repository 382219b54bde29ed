package outside

import (
	"crypto/tls"
	"net/http"
	"slices"
	"time"

	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// Registry returns the way to one endpoint for machined's own requests: through the proxy, and with its CAs.
func Registry(cfg *document.Config, e document.Endpoint) *http.Transport {
	t := http.DefaultTransport.(*http.Transport).Clone()
	t.Proxy, t.ResponseHeaderTimeout = Proxy(cfg), time.Minute
	t.TLSClientConfig = &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: Roots(append(slices.Clip(cfg.Settings.Spec.ExtraCAs), e.CA))}
	return t
}
