package pgdlq

import (
	"time"

	"github.com/parsec/parsec/dlq"
)

// Option changes how a store is opened.
type Option func(*settings)

// WithSchema puts the store in the named schema instead of "parsec". The name
// is used exactly as given, letter case too, and is up to 56 bytes long.
func WithSchema(name string) Option {
	return func(s *settings) { s.schema = schema(name) }
}

// WithCapacity makes a sink's queue that holds n records refuse more, with
// dlq.ErrOverflow. By default, and with 0, there is no bound.
func WithCapacity(n int64) Option {
	return func(s *settings) { s.retention.Capacity = n }
}

// WithMaxLen makes a sink's queue delete its oldest records to keep n. It is an
// error beside a capacity.
func WithMaxLen(n int64) Option {
	return func(s *settings) { s.retention.MaxLen = n }
}

// WithMaxAge makes a dlq.Queue on the store delete items once they are d old. The
// default, 0, keeps them. In a URL it is max_age=30d.
func WithMaxAge(d time.Duration) Option {
	return func(s *settings) { s.retention.MaxAge = d }
}

// MustExist makes opening fail with dlq.ErrConfigInvalid, and create nothing,
// if the schema holds no store yet; the error also matches fs.ErrNotExist.
// It admits a role or a server that can only read.
func MustExist() Option {
	return func(s *settings) { s.mustExist, s.admitReadOnly = true, true }
}

type settings struct {
	schema        schema
	retention     dlq.Retention
	mustExist     bool
	admitReadOnly bool
}

func (s settings) with(opts []Option) (settings, error) {
	for _, opt := range opts {
		opt(&s)
	}
	if err := s.schema.validate(maxSchema); err != nil {
		return s, err
	}
	return s, s.retention.Validate()
}
