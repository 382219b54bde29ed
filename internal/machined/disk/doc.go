// Package disk provides the writable partitions, each as a resources.Volume of
// its own, so that a broken DATA leaves the config and the API working.
//
// A partition is formatted in two cases only: its GPT entry still has the flag
// that it was created with, or a reset was asked for. The flag is cleared after
// formatting and before the first mount, so a power cut at any step is mended by
// taking the step again, and a file system that held data is never taken for a
// blank one, however damaged it is.
//
// In namespaces the provider has mounted directories in the partitions' places.
package disk
