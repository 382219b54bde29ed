// Package rotate takes a cluster through the phases that replace a key.
//
// A phase is stored in secrets.age, applied like any other change, and checked. A run
// begins by doing the stored phase again, so it can be killed at any moment, and an
// apply-config in between does no harm.
package rotate
