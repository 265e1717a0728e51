// Package pemfile reads certificates and keys from files.
package pemfile

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"os"
)

// Read drops a byte order mark, behind which a PEM block would not be found.
func Read(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	return bytes.TrimPrefix(data, []byte("\ufeff")), err
}

// Roots reads certificates to trust.
func Roots(path string) (*x509.CertPool, error) {
	data, err := Read(path)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(data) {
		return nil, fmt.Errorf("%s holds no PEM certificate", path)
	}
	return roots, nil
}
