package outside

import "crypto/x509"

// Roots is TrustCAs for machined's own connections: the image's CAs, and the given ones in PEM.
func Roots(cas []string) *x509.CertPool {
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	for _, ca := range cas {
		pool.AppendCertsFromPEM([]byte(ca))
	}
	return pool
}
