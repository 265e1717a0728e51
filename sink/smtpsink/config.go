package smtpsink

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/oauth2"

	"github.com/parsec/parsec/internal/secret"
)

// TLSMode says how the connection is encrypted.
type TLSMode string

// The modes.
const (
	StartTLS    TLSMode = "starttls" // upgrade after the greeting, and send nothing to a server that cannot
	ImplicitTLS TLSMode = "implicit" // TLS from the first byte
	NoTLS       TLSMode = "none"
)

// Config says through which server, and as whom, a Sink sends.
type Config struct {
	// Host is the server's name or address, without a port.
	Host string
	// Port defaults to 587 for StartTLS, 465 for ImplicitTLS and 25 for NoTLS.
	Port int
	// TLS defaults to StartTLS.
	TLS TLSMode
	// TLSConfig replaces the default TLS settings, for a private CA or a client certificate.
	TLSConfig *tls.Config
	// Username and Password sign in, if set. With NoTLS, Host must be loopback.
	Username string
	Password string
	// TokenSource, in place of Password, signs Username in with XOAUTH2. The sink
	// keeps a token until it expires or the server refuses it. Give the source a
	// time limit of its own: an attempt stops waiting for it, but cannot stop it.
	TokenSource oauth2.TokenSource
	// From is the sender: "shop@example.com" or "Shop <shop@example.com>".
	From string
	// Hello is the name that the sink gives in EHLO. It defaults to the domain of From.
	Hello string
	// Concurrency is the most connections that are open at once. Default 3, which
	// is what Microsoft 365 allows.
	Concurrency int
	// Timeout limits a whole attempt, the wait for a connection included. Default 30s.
	Timeout time.Duration
}

func (c Config) withDefaults(domain string) Config {
	c.Host = strings.Trim(c.Host, "[] \t\r\n")
	c.TLS = cmp.Or(TLSMode(strings.ToLower(strings.TrimSpace(string(c.TLS)))), StartTLS)
	c.Port = cmp.Or(c.Port, map[TLSMode]int{StartTLS: 587, ImplicitTLS: 465, NoTLS: 25}[c.TLS])
	c.Username, c.Password = strings.TrimSpace(c.Username), strings.TrimSpace(c.Password)
	c.Hello = cmp.Or(strings.TrimSpace(c.Hello), domain)
	c.Concurrency = cmp.Or(c.Concurrency, 3)
	c.Timeout = cmp.Or(c.Timeout, 30*time.Second)
	if c.TLSConfig = c.TLSConfig.Clone(); c.TLSConfig == nil {
		c.TLSConfig = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	c.TLSConfig.ServerName = cmp.Or(c.TLSConfig.ServerName, c.Host)
	return c
}

func (c Config) validate() error {
	_, notIP := netip.ParseAddr(c.Host)
	switch {
	case c.Host == "":
		return errors.New("field Host is empty; name the mail server")
	case notIP != nil && strings.ContainsAny(c.Host, ":/@ "):
		// The value is not quoted: it may be a URL with a password.
		return errors.New("field Host must be a bare name or address; give the port in Port")
	case c.TLS != StartTLS && c.TLS != ImplicitTLS && c.TLS != NoTLS:
		return fmt.Errorf("TLS is %q; it must be starttls, implicit or none", c.TLS)
	case c.Port < 1 || c.Port > 65535:
		return fmt.Errorf("field Port is %d; it must be from 1 to 65535", c.Port)
	case c.Timeout < 0:
		return fmt.Errorf("field Timeout is %s; it must be above zero", c.Timeout)
	case c.Concurrency < 0:
		return fmt.Errorf("field Concurrency is %d; it must be above zero", c.Concurrency)
	case c.TokenSource != nil && (c.Username == "" || c.Password != ""):
		return errors.New("field TokenSource needs Username, and no Password")
	case c.TokenSource == nil && (c.Username == "") != (c.Password == ""):
		return errors.New("fields Username and Password go together; set both or neither")
	case c.Username != "" && c.TLS == NoTLS && !secret.IsLoopback(c.Host):
		return fmt.Errorf("TLS is none, so credentials would reach %s unencrypted; use starttls or implicit", c.Host)
	case strings.ContainsFunc(c.Hello, invisible):
		return fmt.Errorf("field Hello is %q; it must be a host name in ASCII", c.Hello)
	}
	return nil
}

func invisible(r rune) bool { return r <= ' ' || r > '~' }
