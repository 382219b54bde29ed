// Package reach finds the route to a node that is known by name: directly,
// through a local cluster's socket, or through any control plane. It also knows
// which failures pass, so that commands outlast a restart of machined.
package reach
