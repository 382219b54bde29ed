// Package oci carries a release as an OCI artifact, in a file or a registry.
//
// The artifact's config is the signed envelope, and its two layers are the root
// and the UKI. They are not compressed again, so an offset in the data is an
// offset in a file, and a transfer can go on from any byte.
//
// This package checks that an image is whole and that its signature holds.
// Whether the signer is trusted is for each node to decide.
package oci
