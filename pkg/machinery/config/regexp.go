package config

import (
	"regexp"
	"sync"
)

// lazyRegexp compiles on first use. Every service of a node links this package,
// few of them check a config, and the compiled patterns would cost each nearly 1 MiB.
func lazyRegexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
