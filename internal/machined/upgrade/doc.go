// Package upgrade changes the node's image: it fills the idle slot, puts it on
// trial, and judges the trial. init enforces the deadline.
//
// The boot entries are the truth about what boots. The record on META only
// describes them and the slots, and is written before the change that needs it.
// So every step can be cut short, and done again.
//
// An image arrives as its root followed by its UKI, and both go into the slot.
// That makes one offset all there is to resume from, and keeps the EFI partition
// unmounted while the network is waited for.
//
// The package owns the idle slot, its partition UUID, and upgrade.json on META.
package upgrade
