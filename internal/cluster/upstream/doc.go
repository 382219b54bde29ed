// Package upstream runs one unmodified upstream component per process, out of
// one binary, so that they share their code on disk and in the page cache.
//
// The price is that every component's init functions run in every process. What
// they share by that route is harmless or settled here: the tests start each
// component, and check who owns client-go's one set of metrics hooks. Only
// cmd/kube may import this package.
package upstream
