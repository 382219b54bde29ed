// Package graph is the plumbing under every controller, on COSI's runtime.
//
// A Kind is a named type of resource. A Controller is a function from the kinds
// that it declares as inputs to those that it declares as outputs. It runs once
// at the start and again whenever an input changes, and must reach the same
// result however often it runs. There is no other ordering: a controller that
// needs something reads it, and returns a wait.Error until it is there.
//
// Outputs stay until their owner deletes them. Waiting therefore holds back a
// start, and never stops what already runs.
//
// To go down, the graph tears down one resource, on which every controller with
// a Stop function holds a finalizer. Each stops once those that it outlasts have
// dropped theirs.
package graph
