// Package qemu boots the real image through UEFI, with no need for root.
//
// It touches only the cluster's folder. Each machine is one QEMU process, with
// a disk that overlays the cluster's own copy of the image, and a socket to a
// switch in this process (package usernet).
package qemu
