// Package sysctl keeps the kernel's settings as Kubernetes and the config want them.
//
// It notes in /run what each key held before it was first written, and puts
// that back when the key is no longer wanted. In namespaces it writes only keys
// that are private to the node's network namespace.
package sysctl
