// Package kubeapi is machined's client of the Kubernetes API. It speaks JSON over
// net/http and knows only the core/v1 types, because client-go's clientset and
// scheme would double machined's memory.
//
// Objects are named by their URL paths. A Mirror follows a collection, and keeps
// only the part of each object that its owner asks for.
package kubeapi
