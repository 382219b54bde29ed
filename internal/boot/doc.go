// Package boot is PID 1: it takes a machine from the kernel to machined, and
// from machined's last exit to power off.
//
// On a machine, init starts in the initramfs. It loads the disk's driver, finds
// the partition whose UUID follows from the root hash on the kernel command
// line, puts dm-verity over it and makes it the root. It does not execute
// itself again from there: running from memory, it can still speak and power
// off when the root is damaged. After a boot from an ISO the root is a file in
// the initramfs, and is checked in the same way.
//
// init feeds the hardware watchdog, and falls back to the other image when this
// one misses the deadline of its trial, or a block of its root is altered.
//
// In namespaces a provider has prepared all that, and init only supervises.
//
// init owns the API file systems, layout.BootDiskFile and layout.PowerFile. It
// has one child, machined, and reaps every orphan. It knows nothing of the
// config, and imports only the standard library, x/sys, layout and bootentry.
package boot
