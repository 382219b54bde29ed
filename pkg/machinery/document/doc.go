// Package document owns a machine config: the trust, secrets and settings
// documents, their DSSE envelopes, and the rules by which a node believes them.
//
// Open is the check at every boot, and Accept the check on receipt. Both are
// pure: storing the result is the caller's job. Every refusal matches one of
// the Err values, and reads as a cause and a next step.
package document
