// Package modules does the part of udev's work that a node needs: it loads the
// driver of every device, at boot and on hotplug, and the modules that
// Kubernetes needs before anything would make the kernel ask for them. It
// also loads the modules that the config lists, and unloads them when they go,
// and reports the extensions that the image was built with.
package modules
