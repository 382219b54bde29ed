// Package version holds the release that a binary belongs to.
package version

// Version is set by the linker in osctl, and from the root's release file in
// machined.
var Version = "v0.0.0-unknown"
