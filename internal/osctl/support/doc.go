// Package support gathers what nodes say about themselves into one archive.
//
// It asks only for what a node never puts a secret in, and reads neither
// secrets.age nor the logs of pods. A node is not trusted with the names or the
// text in the archive: it cannot name a file outside its own folder.
package support
