// Package deptest holds the rules for which package may import which, as tests.
package deptest
