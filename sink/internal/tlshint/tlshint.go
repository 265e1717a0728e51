// Package tlshint names the setting that mends a sink's TLS failure.
package tlshint

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"strings"
)

// For returns advice to append to the text of err, or "" if it has none.
func For(err error) string {
	if _, ok := errors.AsType[x509.HostnameError](err); ok {
		return "; address the server by a name that its certificate lists"
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return "; the server must renew its certificate, unless this machine's clock is wrong"
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "; to trust a private CA or a self-signed certificate, set ca_file (in Go, TLSConfig.RootCAs)"
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return "; the server does not speak TLS there: check the port, and the URL's scheme or the tls setting"
	}
	// crypto/tls exports no type for the alert that a server sent.
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" {
		if text := alert.Err.Error(); strings.Contains(text, "certificate") || strings.Contains(text, "handshake failure") {
			return "; if the server wants a client certificate, check cert_file and key_file (in Go, TLSConfig.Certificates)"
		}
	}
	return ""
}
