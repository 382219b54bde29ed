// Package inspect answers what people would otherwise ask a shell: processes,
// mounts, disk usage, sockets, routes, files and packets.
//
// It changes nothing, and runs only while it is asked. No answer holds a key:
// files are read only from a list of places (readable.go), and neither the
// environment nor the command line of a pod is ever looked at.
package inspect
