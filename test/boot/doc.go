// Package boot tests the real image: booted through UEFI in QEMU, under
// emulation. A full boot takes minutes there, so the suite makes only one, and
// uses an etcd-only node for whatever needs no Kubernetes. It needs the output
// of `make build`.
package boot
