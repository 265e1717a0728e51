package config

import (
	"cmp"
	"crypto/tls"
	"os"
)

// LoadKeyPair is tls.LoadX509KeyPair for files that may start with a byte order mark.
func LoadKeyPair(certFile, keyFile string) (tls.Certificate, error) {
	cert, certErr := os.ReadFile(certFile)
	key, keyErr := os.ReadFile(keyFile)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair([]byte(Trim(string(cert))), []byte(Trim(string(key))))
}
