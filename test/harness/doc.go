// Package harness drives local clusters the way a user does: through the osctl
// and kubectl that `make build` leaves in _out/bin.
//
// Every cluster is isolated, lives in a temporary folder with a key of its own,
// and is destroyed when its test ends. With KEELSON_KEEP=1 a failed test leaves
// its cluster running, and prints how to reach it.
//
// A method that returns no error fails the test. Those that return one are for
// the conditions of Eventually, and for steps that are meant to fail.
package harness
