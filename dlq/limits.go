package dlq

import (
	"cmp"

	"github.com/parsec/parsec/internal/errcode"
	"github.com/parsec/parsec/internal/record"
	"github.com/parsec/parsec/internal/tenant"
	"github.com/parsec/parsec/sink"
)

// Limits on a message and on what is kept with it.
const (
	// DefaultMaxBodyBytes is the default of Options.MaxBodyBytes.
	DefaultMaxBodyBytes = 16 << 20
	// MaxMetadataBytes bounds a message's headers, recipient, subject and id together.
	MaxMetadataBytes = 256 << 10
	// MaxErrorBytes is the length to which error text is cut.
	MaxErrorBytes = record.MaxErrorBytes

	maxMaxBodyBytes = 256 << 20 // well inside what Redis and Postgres take as one value
)

// Check refuses, with ErrInvalidArgument, a message that is too large to park, or
// whose tenant or order key is not up to 256 bytes of text.
func (q *Queue) Check(m sink.Message) error {
	if len(m.Body) > q.opts.MaxBodyBytes {
		return errcode.InvalidArgument.Errorf("the body is %d bytes, over the limit of %d (MaxBodyBytes, or max_body_bytes in a config file)",
			len(m.Body), q.opts.MaxBodyBytes)
	}
	// An id of ordinary length is free, since Parsec may add one after a check.
	const freeIDBytes = 256
	if size := len(m.Subject) + record.MapBytes(m.Recipient) + record.MapBytes(m.Headers) + max(len(m.ID)-freeIDBytes, 0); size > MaxMetadataBytes {
		return errcode.InvalidArgument.Errorf("the headers, recipient, subject and id are %d bytes together, over the limit of %d (256 KiB)",
			size, MaxMetadataBytes)
	}
	return cmp.Or(tenant.Check("tenant", m.Tenant), tenant.Check("order key", m.OrderKey))
}
