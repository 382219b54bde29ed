// Package clock owns the date. It sets the kernel's clock from NTP, keeps it
// above the image's build time and the last time saved, and publishes
// resources.TrustedClock, without which no certificate is issued.
//
// It touches the kernel's clock, a file on STATE and one in /run. It does not run
// in namespaces.
package clock
