// Package bench compares Keelson with stock kubeadm, on the namespace provider.
// docs/performance.md has the method. It needs root, what `make bench` builds, and
// a machine that does nothing else.
package bench
