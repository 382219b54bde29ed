// Package supervisor is the process that owns a local cluster, and its client.
//
// It holds the machines and their network, starts a machine again when it
// reboots, and serves the ways in from the host: the dial socket, the loopback
// port of the Kubernetes API, and the published ports. Commands change the
// cluster through its control socket, one JSON request to a connection.
//
// Machines die with their supervisor, so a new one starts with all of them off.
// It ends on SIGTERM, or when the cluster's folder is deleted.
package supervisor

// Command is the hidden osctl command, under "cluster", that calls Run.
const Command = "supervise"
