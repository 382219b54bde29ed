// Package coredns is CoreDNS with the plugins that a cluster needs, and one of
// ours, "nodes", which resolves node names.
package coredns

import (
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/coremain"
	"github.com/coredns/coredns/plugin"

	// Each plugin registers itself.
	_ "github.com/coredns/coredns/plugin/cache"
	_ "github.com/coredns/coredns/plugin/errors"
	_ "github.com/coredns/coredns/plugin/forward"
	_ "github.com/coredns/coredns/plugin/health"
	_ "github.com/coredns/coredns/plugin/hosts"
	_ "github.com/coredns/coredns/plugin/kubernetes"
	_ "github.com/coredns/coredns/plugin/loadbalance"
	_ "github.com/coredns/coredns/plugin/log"
	_ "github.com/coredns/coredns/plugin/loop"
	_ "github.com/coredns/coredns/plugin/metrics"
	_ "github.com/coredns/coredns/plugin/ready"
	_ "github.com/coredns/coredns/plugin/reload"
	_ "github.com/coredns/coredns/plugin/rewrite"
)

// directives are all that a Corefile may use, in the order in which a query
// passes through them. It is upstream's order, with nodes added.
var directives = []string{
	"reload", "ready", "health", "prometheus", "errors", "log", "loadbalance", "rewrite",
	"cache", "hosts", nodesPlugin, "kubernetes", "loop", "forward",
}

// Main runs CoreDNS with the flags in os.Args.
func Main() int {
	plugin.Register(nodesPlugin, setupNodes)
	dnsserver.Directives = directives
	coremain.Run()
	return 0
}
