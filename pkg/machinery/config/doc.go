// Package config owns the cluster file: its types, its defaults, its rules, and
// the edits that tools make to it.
//
// Parse works in four steps. It reads the text into a bounded YAML tree, decodes
// the tree into the types by their JSON tags, checks the values, and merges the
// defaults under each node. No step stops at its first fault, and every fault
// has a line and a column. A new setting needs a field, and a check if some of
// its values are wrong; decoding, merging and Marshal follow from the field. Its
// comment is written for users, as the schema and the reference are made from it.
// A setting that is not set is left out of the JSON, for older releases to read.
//
// Only Load does I/O.
package config
