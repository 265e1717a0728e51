package pgdlq

import (
	"crypto/x509"
	"errors"
	"strings"

	"github.com/parsec/parsec/internal/errcode"
)

// The SQLSTATE codes that the store tells apart.
const (
	invalidParameter      = "22023"
	readOnlyTransaction   = "25006"
	unknownSchema         = "3F000"
	undefinedFunction     = "42883"
	invalidAuthorization  = "28000"
	invalidPassword       = "28P01"
	unknownDatabase       = "3D000"
	insufficientPrivilege = "42501"
	undefinedColumn       = "42703"
	undefinedObject       = "42704"
	duplicateObject       = "42710"
	duplicateFunction     = "42723"
	undefinedTable        = "42P01"
	duplicateTable        = "42P07"
	diskFull              = "53100"
)

// serverError is an error from Postgres, through pgx or another driver.
type serverError interface {
	error
	SQLState() string
}

func sqlState(err error) string {
	if fromServer, ok := errors.AsType[serverError](err); ok {
		return fromServer.SQLState()
	}
	return ""
}

// failure gives a driver's error its code, and says what was being done where.
func (s *client) failure(action string, err error) error {
	code := errcode.Unavailable
	switch sqlState(err) {
	case diskFull:
		code = errcode.Overflow
	case invalidParameter:
		code = errcode.InvalidArgument
	case invalidAuthorization, invalidPassword, unknownDatabase, insufficientPrivilege, undefinedTable, undefinedObject:
		code = errcode.ConfigInvalid
	}
	return code.Errorf("%s: cannot %s: %w%s", s.location, action, oneLine{err}, remedy(err))
}

// remedy says what to change, for errors whose own words do not.
func remedy(err error) string {
	_, unknownAuthority := errors.AsType[x509.UnknownAuthorityError](err)
	_, wrongHost := errors.AsType[x509.HostnameError](err)
	_, invalid := errors.AsType[x509.CertificateInvalidError](err)
	text := err.Error()
	switch {
	case sqlState(err) == readOnlyTransaction:
		return "; the server is a standby or has default_transaction_read_only on, so connect to the primary (with several hosts, set target_session_attrs=read-write)"
	case unknownAuthority:
		return "; set sslrootcert to the file of the authority that signed the server's certificate"
	case wrongHost:
		return "; connect by a name in the server's certificate, or set sslmode=verify-ca"
	case invalid:
		return "; renew the server's certificate, or check sslrootcert"
	case strings.Contains(text, "client certificate") || strings.Contains(text, "remote error: tls:") && strings.Contains(text, "certificate"):
		return "; set sslcert and sslkey to a certificate that the server trusts"
	case sqlState(err) == invalidAuthorization && strings.Contains(text, "no encryption"):
		return "; if the server takes only TLS, set sslmode=require or stricter"
	case strings.Contains(text, "server refused TLS connection") && sqlState(err) == "":
		return "; turn ssl on in the server, or lower sslmode"
	}
	return ""
}

// oneLine joins the lines in which pgx lists its attempts to connect.
type oneLine struct{ error }

func (e oneLine) Error() string { return strings.ReplaceAll(e.error.Error(), "\n\t", " ") }
func (e oneLine) Unwrap() error { return e.error }
