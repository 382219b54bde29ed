// Package tpm seals a secret to a machine's TPM, for any image of one builder.
//
// The UKI's stub measures the UKI into PCR 11. The build works out that value and
// signs it, and the TPM gives the secret up for any value that the builder has
// signed. So nothing is sealed again for an upgrade or a rollback. The policy also
// needs PCR 7, the state of Secure Boot, to be as it was: without that any system
// could put a signed value into PCR 11.
package tpm
