// Package identity owns the keys and certificates of the machine API: people's
// keys, claim codes, and the certificates of people, nodes, blank nodes and
// those who claim them.
//
// A certificate only carries a key and a Subject through a TLS handshake. There
// are no chains and no dates: a person is believed because the trust document
// lists the key, a node because a machine CA key signed its certificate, and
// both ends of a first contact because their keys follow from the claim code.
// Nothing here reads the clock or does I/O.
package identity
