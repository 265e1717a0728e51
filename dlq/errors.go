package dlq

import "github.com/parsec/parsec/internal/errcode"

// Sentinels for errors.Is. Each one's text is its code.
var (
	// ErrUnavailable: the sink is not registered, or the store did not answer.
	ErrUnavailable error = errcode.Unavailable
	// ErrOverflow: the message could not be stored, so the caller still owns it.
	ErrOverflow error = errcode.Overflow
	// ErrNotFound: no item has the id.
	ErrNotFound error = errcode.NotFound
	// ErrBusy: someone else is replaying or discarding the item's lineage.
	ErrBusy error = errcode.Busy
	// ErrConfigInvalid: a setting, or the store it points to, cannot be used.
	ErrConfigInvalid error = errcode.ConfigInvalid
	// ErrInvalidArgument: an argument is malformed or past a limit.
	ErrInvalidArgument error = errcode.InvalidArgument
)
