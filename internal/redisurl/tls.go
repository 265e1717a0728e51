package redisurl

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
)

// TLSRemedy returns which setting mends a failure of TLS, as "; set …" to end
// the error with. For any other error it returns "".
func TLSRemedy(err error) string {
	if is[x509.UnknownAuthorityError](err) {
		return "; set ca_file in the URL to a PEM file of the authority that signed the server's certificate"
	}
	if is[x509.HostnameError](err) {
		return "; set server_name in the URL to a name that the server's certificate has"
	}
	if is[*tls.CertificateVerificationError](err) {
		return "; renew the server's certificate, or check ca_file in the URL"
	}
	if is[tls.RecordHeaderError](err) {
		return "; the server does not speak TLS on this port, so start the URL with redis in place of rediss"
	}
	// This is how crypto/tls reports an alert from the server.
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return "; if the server wants a client certificate, set cert_file and key_file in the URL to one that it trusts"
	}
	return ""
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
