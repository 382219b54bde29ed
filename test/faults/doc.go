// Package faults holds the four parts of the fault suite: a seeded plan of faults, the
// clients that run meanwhile, a model of what they may see, and the check of their history.
//
// Each key is a ConfigMap with a list. A client reads it, and appends a token that is used
// once, on the condition that nobody wrote in between. So the last read names every write
// that took effect, in order, and settles those whose answer was lost.
package faults
