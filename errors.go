package parsec

import "github.com/parsec/parsec/internal/errcode"

// Sentinels for errors.Is. Each one's text is its code. They are the same
// values as package dlq's.
var (
	// ErrSinkUnavailable: the sink is not registered, or the store did not answer.
	ErrSinkUnavailable error = errcode.Unavailable
	// ErrDLQOverflow: the message could not be stored, so the caller still owns it.
	ErrDLQOverflow error = errcode.Overflow
	// ErrDLQNotFound: no item has the id.
	ErrDLQNotFound error = errcode.NotFound
	// ErrDLQBusy: someone else is replaying or discarding the item's lineage.
	ErrDLQBusy error = errcode.Busy
	// ErrConfigInvalid: a setting, or the store it points to, cannot be used.
	ErrConfigInvalid error = errcode.ConfigInvalid
	// ErrInvalidArgument: an argument is malformed or past a limit.
	ErrInvalidArgument error = errcode.InvalidArgument
	// ErrAuthDenied: a token is missing, wrong, or not allowed to do this.
	ErrAuthDenied error = errcode.AuthDenied
)

// Code returns the code of an error from Parsec, such as
// "PARSEC_SINK_DLQ_OVERFLOW", or "" if it has none.
func Code(err error) string { return string(errcode.Of(err)) }
