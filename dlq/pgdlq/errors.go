package pgdlq

import (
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
	unknownStatement      = "26000"
	invalidAuthorization  = "28000"
	invalidPassword       = "28P01"
	unknownDatabase       = "3D000"
	insufficientPrivilege = "42501"
	undefinedColumn       = "42703"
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
	case invalidAuthorization, invalidPassword, unknownDatabase, insufficientPrivilege, undefinedTable:
		code = errcode.ConfigInvalid
	}
	return code.Errorf("%s: cannot %s: %w", s.location, action, oneLine{err})
}

// oneLine joins the lines in which pgx lists its attempts to connect.
type oneLine struct{ error }

func (e oneLine) Error() string { return strings.ReplaceAll(e.error.Error(), "\n\t", " ") }
func (e oneLine) Unwrap() error { return e.error }
