// Package version holds the release that a binary belongs to.
package version

// Version is set by the build.
var Version = "v0.0.0-unknown"
