// Package resources declares the kinds that pass between the controllers of
// different packages. A kind that only one package uses is declared there.
package resources
