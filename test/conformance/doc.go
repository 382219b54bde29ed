// Package conformance runs Kubernetes' own conformance tests against a local
// cluster, with test images that it builds and serves itself.
package conformance
