// Package terminal runs a program on a real pseudo-terminal, and keeps its screen
// in a terminal emulator, so that a test sees what a person would.
package terminal
