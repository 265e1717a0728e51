package config

import (
	"crypto/tls"
	"errors"
	"fmt"

	"github.com/parsec/parsec/internal/pemfile"
)

// tlsFiles are a sink's certificates.
type tlsFiles struct {
	ca, cert, key string
}

func (f *tlsFiles) addFields(known fields) {
	known["ca_file"], known["cert_file"], known["key_file"] = filePath(&f.ca), filePath(&f.cert), filePath(&f.key)
}

func (f *tlsFiles) check() error {
	if (f.cert == "") != (f.key == "") {
		return errors.New("cert_file and key_file go together; set both or neither")
	}
	return nil
}

// load reads the files. With none, it returns nil, which is the default settings.
func (f *tlsFiles) load() (*tls.Config, error) {
	if *f == (tlsFiles{}) {
		return nil, nil
	}
	cfg := &tls.Config{MinVersion: tls.VersionTLS12}
	if f.ca != "" {
		var err error
		if cfg.RootCAs, err = pemfile.Roots(f.ca); err != nil {
			return nil, fmt.Errorf("ca_file: %w", err)
		}
	}
	if f.cert == "" {
		return cfg, nil
	}
	pair, err := LoadKeyPair(f.cert, f.key)
	if err != nil {
		return nil, err
	}
	cfg.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		current, _ := pair.Current()
		return current, nil
	}
	return cfg, nil
}
