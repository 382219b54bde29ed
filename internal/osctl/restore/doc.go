// Package restore brings a cluster back, from a backup or from the member that is
// furthest ahead.
//
// Both go one way: every node that answers gets a config with a new epoch, and one
// of them the data. Nothing changes before all is checked, and no step leaves state
// that a second run would not overtake. What could cost data is decided in decide.go.
package restore
