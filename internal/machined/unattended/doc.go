// Package unattended looks for a bundle on a NoCloud or config-drive volume, and
// offers it to the config store.
//
// It looks only while the node is blank, and nothing waits for it, so a volume
// may come at any time and a boot without one loses nothing. It only reads block
// devices. It uses no network: there is no metadata service to ask.
package unattended
