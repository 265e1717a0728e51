package memdlq

import (
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/parsec/parsec/dlq"
	"github.com/parsec/parsec/internal/errcode"
)

// Option configures a Store.
type Option func(*config)

type config struct {
	dlq.Retention
	explicitCapacity bool
}

// WithCapacity makes a sink's queue that holds n items refuse the next. The
// default is dlq.DefaultCapacity, and 0 lifts it.
func WithCapacity(n int64) Option {
	return func(c *config) { c.Capacity, c.explicitCapacity = n, true }
}

// WithMaxLen makes a sink's queue keep only its newest n items. It lifts the
// default capacity, and is an error beside WithCapacity.
func WithMaxLen(n int64) Option {
	return func(c *config) { c.MaxLen = n }
}

// WithMaxAge makes a dlq.Queue on the store delete items once they are d old. The
// default, 0, keeps them. In a URL it is max_age=30d.
func WithMaxAge(d time.Duration) Option {
	return func(c *config) { c.MaxAge = d }
}

func (c config) retention() dlq.Retention {
	if !c.explicitCapacity && c.MaxLen == 0 {
		c.Capacity = dlq.DefaultCapacity
	}
	return c.Retention
}

// OpenURL returns an empty store for "memory:", which may have the options
// capacity, max_len and max_age. The given options apply after those in the URL.
func OpenURL(_ context.Context, rawURL string, opts ...Option) (*Store, error) {
	base, rawQuery, _ := strings.Cut(rawURL, "?")
	query, err := url.ParseQuery(rawQuery)
	if err != nil || !strings.EqualFold(strings.TrimSuffix(base, "//"), "memory:") {
		return nil, errcode.ConfigInvalid.Errorf("a memory store's URL is memory:, or that with options, such as memory:?capacity=n")
	}
	retention, err := dlq.RetentionFromURL(query)
	if err != nil {
		return nil, err
	}
	if len(query) > 0 {
		return nil, errcode.ConfigInvalid.Errorf("a memory store has no option %.64q; it takes capacity, max_len or max_age", slices.Sorted(maps.Keys(query))[0])
	}
	fromURL := func(c *config) { *c = config{retention, retention.Capacity > 0} }
	return New(append([]Option{fromURL}, opts...)...)
}
