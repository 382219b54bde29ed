package config

// Manifest is a set of Kubernetes objects.
type Manifest struct{}

// Chart is a Helm release.
type Chart struct{}

func (r *report) checkDeployed(*Cluster) {}
