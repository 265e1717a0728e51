package config

import (
	"cmp"
	"crypto/tls"
)

// LoadKeyPair is tls.LoadX509KeyPair for files that may start with a byte order mark.
func LoadKeyPair(certFile, keyFile string) (tls.Certificate, error) {
	cert, certErr := readPEM(certFile)
	key, keyErr := readPEM(keyFile)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(cert, key)
}
