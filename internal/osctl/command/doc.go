// Package command defines osctl's commands: their flags, help and output. What
// takes more than one call to a node is in the apply and lifecycle packages.
package command
