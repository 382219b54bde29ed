// Package project owns a cluster's folder: cluster.yaml and secrets.age. It
// turns them into documents, claim codes and kubeconfigs, and never talks to a
// node.
//
// The person's key and the secrets are read only when first needed, so a signer
// works without the secrets and validation without either.
package project
