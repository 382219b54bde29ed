// Package cni runs the pod network and kube-proxy. It owns the flannel and proxy
// services and Keelson's file in /etc/cni/net.d, and removes the devices, routes
// and rules of a service that the config turns off.
//
// It removes only what its own services made in this boot, so a flannel or
// kube-proxy that the user runs as pods is left alone.
package cni
