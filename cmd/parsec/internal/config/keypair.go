package config

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"sync"

	"github.com/parsec/parsec/internal/pemfile"
)

// KeyPair is a certificate and its key, in PEM files that may be renewed at any time.
type KeyPair struct {
	CertFile, KeyFile string

	mu   sync.Mutex
	seen [2]string // what the files held when they were last read
	good *tls.Certificate
}

// LoadKeyPair checks that the files hold a pair now.
func LoadKeyPair(certFile, keyFile string) (*KeyPair, error) {
	pair := &KeyPair{CertFile: certFile, KeyFile: keyFile}
	_, err := pair.Current()
	return pair, err
}

// Current reads the files again. While they are no pair, as halfway through a
// renewal, it returns the last good one, and the first time an error too.
func (k *KeyPair) Current() (*tls.Certificate, error) {
	cert, certErr := pemfile.Read(k.CertFile)
	key, keyErr := pemfile.Read(k.KeyFile)
	k.mu.Lock()
	defer k.mu.Unlock()
	now := [2]string{string(cert), string(key)}
	if now == k.seen && k.good != nil {
		return k.good, nil
	}
	k.seen = now
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return k.good, fmt.Errorf("cert_file %s and key_file %s must be a PEM certificate and its unencrypted key: %w", k.CertFile, k.KeyFile, cmp.Or(certErr, keyErr, err))
	}
	k.good = &pair
	return k.good, nil
}
