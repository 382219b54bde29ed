package identity

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
)

// DeriveDiskKey returns the passphrase of one node's encrypted partitions, from a
// cluster's recovery key. Knowing one node's tells nothing about another's.
func DeriveDiskKey(recoveryKey []byte, node string) string {
	return hex.EncodeToString(derive(recoveryKey, "disk key", node))
}

// LockCode returns what a locked node and its admins know each other by. The node
// keeps it in the clear, and it tells nothing about the key.
func LockCode(diskKey string) ClaimCode { return ClaimCode(derive([]byte(diskKey), "lock code")) }

// LockedCertificate is what a locked node serves. Its client shows ClaimantCertificate.
func LockedCertificate(code ClaimCode) (tls.Certificate, error) {
	return selfSigned(code.key(KindLocked), Subject{Kind: KindLocked})
}

// IsLocked reports whether the server that completed a handshake with cert knows the lock code.
func IsLocked(code ClaimCode, cert *x509.Certificate) bool {
	return cert != nil && publicHalf(code.key(KindLocked)).Equal(cert.PublicKey)
}
