// Package artifact says what a release is, who built it, and whether a node may
// move to it.
//
// A builder signs a Statement, which names the release and the digests of its
// root and its UKI. The signed envelope is all that a node must see to decide,
// so it can refuse an image before the first byte is written. Package oci
// carries the envelope and the two files in archives and registries.
package artifact
