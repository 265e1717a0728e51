// Package errcode holds Parsec's error codes. The public packages export them
// as sentinels for errors.Is.
package errcode

import (
	"errors"
	"fmt"
)

// Code is a stable name for a kind of failure. It is its own sentinel.
type Code string

// The codes.
const (
	Unavailable     Code = "PARSEC_SINK_UNAVAILABLE"
	Overflow        Code = "PARSEC_SINK_DLQ_OVERFLOW"
	NotFound        Code = "PARSEC_SINK_DLQ_NOT_FOUND"
	Busy            Code = "PARSEC_SINK_DLQ_BUSY"
	ConfigInvalid   Code = "PARSEC_SINK_CONFIG_INVALID"
	InvalidArgument Code = "PARSEC_INVALID_ARGUMENT"
	AuthDenied      Code = "PARSEC_AUTH_DENIED"
)

func (c Code) Error() string { return string(c) }

// Errorf is fmt.Errorf for an error that also matches c. The code is not part
// of the text, so wrapping never repeats it; Line puts it in front.
func (c Code) Errorf(format string, args ...any) error {
	return &coded{code: c, err: fmt.Errorf(format, args...)}
}

// Default gives err the code c unless it has one. A nil err stays nil.
func (c Code) Default(err error) error {
	if err == nil || Of(err) != "" {
		return err
	}
	return &coded{code: c, err: err}
}

// Of returns the outermost code in err, or "".
func Of(err error) Code {
	code, _ := errors.AsType[Code](err)
	return code
}

// Line is err as users read it: "CODE: text". An error with no code is Unavailable.
func Line(err error) string {
	return string(Of(Unavailable.Default(err))) + ": " + err.Error()
}

type coded struct {
	code Code
	err  error
}

func (e *coded) Error() string   { return e.err.Error() }
func (e *coded) Unwrap() []error { return []error{e.code, e.err} }
