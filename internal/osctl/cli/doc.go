// Package cli owns the conventions that all osctl commands share: the common
// flags, usage errors, confirmation, and the shape of tables and progress.
// Results go to standard output and progress to standard error.
package cli
