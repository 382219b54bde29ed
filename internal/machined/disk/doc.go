// Package disk provides the writable partitions, each as a resources.Volume of
// its own, so that a broken DATA leaves the config and the API working.
//
// A partition is formatted in two cases only: its GPT entry still has the flag
// that it was created with, or a reset was asked for. The flag is cleared after
// formatting and before the first mount, so a power cut at any step is mended by
// taking the step again, and a file system that held data is never taken for a
// blank one, however damaged it is.
//
// STATE, ETCD and DATA may be in LUKS2. Its passphrase is the node's recovery
// key, which META holds sealed to the TPM. Only a wipe turns that on or off.
//
// In namespaces the provider has mounted directories in the partitions' places.
// A node that runs from a medium has them in memory.
package disk
