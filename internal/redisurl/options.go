package redisurl

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/parsec/parsec/internal/pemfile"
)

// takeOptions moves the connection options out of Extra.
func (c *Config) takeOptions() error {
	o := &c.options
	var caFile, certFile, keyFile, serverName string
	for _, option := range []struct {
		name string
		set  func(string) error
	}{
		{"client_name", text(&o.ClientName)},
		{"sentinel_username", secret(&o.SentinelUsername)},
		{"sentinel_password", secret(&o.SentinelPassword)},
		{"ca_file", text(&caFile)},
		{"cert_file", text(&certFile)},
		{"key_file", text(&keyFile)},
		{"server_name", text(&serverName)},
		{"dial_timeout", duration(&o.DialTimeout)},
		{"read_timeout", duration(&o.ReadTimeout)},
		{"write_timeout", duration(&o.WriteTimeout)},
		{"pool_size", count(&o.PoolSize)},
	} {
		values, given := c.Extra[option.name]
		if !given {
			continue
		}
		if len(values) > 1 || values[0] == "" {
			return fmt.Errorf("the Redis URL's option %s must be given once, with a value", option.name)
		}
		if err := option.set(values[0]); err != nil {
			return fmt.Errorf("the Redis URL's option %s %w", option.name, err)
		}
		c.Extra.Del(option.name)
	}

	if o.MasterName == "" && o.SentinelUsername+o.SentinelPassword != "" {
		return errors.New("sentinel_username and sentinel_password need a redis+sentinel:// URL")
	}
	if o.TLSConfig == nil {
		if caFile+certFile+keyFile+serverName != "" {
			return errors.New("ca_file, cert_file, key_file and server_name need TLS; start the URL with rediss")
		}
		return nil
	}
	o.TLSConfig.ServerName = serverName
	return loadCertificates(o.TLSConfig, caFile, certFile, keyFile)
}

func loadCertificates(config *tls.Config, caFile, certFile, keyFile string) error {
	if caFile != "" {
		var err error
		if config.RootCAs, err = pemfile.Roots(caFile); err != nil {
			return fmt.Errorf("the Redis URL's ca_file: %w", err)
		}
	}
	if certFile+keyFile != "" {
		pair, err := loadPair(certFile, keyFile)
		if err != nil {
			return fmt.Errorf("the Redis URL's cert_file and key_file must name a PEM certificate and its key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return nil
}

func loadPair(certFile, keyFile string) (tls.Certificate, error) {
	cert, certErr := pemfile.Read(certFile)
	key, keyErr := pemfile.Read(keyFile)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(cert, key)
}

func text(field *string) func(string) error {
	return func(value string) error {
		*field = strings.TrimSpace(value)
		return nil
	}
}

func secret(field *string) func(string) error {
	return func(value string) error {
		*field = trimSecret(value)
		return nil
	}
}

func duration(field *time.Duration) func(string) error {
	return func(value string) (err error) {
		if *field, err = time.ParseDuration(value); err != nil || *field <= 0 {
			return errors.New("must be a duration above zero, such as 5s")
		}
		return nil
	}
}

func count(field *int) func(string) error {
	return func(value string) (err error) {
		if *field, err = strconv.Atoi(value); err != nil || *field < 1 || *field > 10_000 {
			return errors.New("must be a whole number from 1 to 10000")
		}
		return nil
	}
}
